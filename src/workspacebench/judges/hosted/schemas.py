"""The shape of each task's reply, and the verdict that a valid one stands for."""

from typing import Any

import jsonschema

from workspacebench.core.judging import Pick, Question, Slot, Verdict
from workspacebench.judges.hosted.prompts import slot_name

Schema = dict[str, Any]
_TEXT: Schema = {"type": "string"}
_FLAG: Schema = {"type": "boolean"}
_LABELLED = ("label", "kind")


def record(**properties: Schema) -> Schema:
    """Strict modes want every field required, and no others."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _one_of(*labels: str) -> Schema:
    return {"type": "string", "enum": list(labels)}


def cell_schema(question: Question, ranges: bool = True) -> Schema:
    """Of one readout's verdict. A quote comes first, so that a finding is made from it."""

    def integer(low: int, high: int) -> Schema:
        return {"type": "integer"} | ({"minimum": low, "maximum": max(low, high)} if ranges else {})

    def pick(slot: Slot, lowest: int) -> Schema:
        return record(quote=_TEXT, option=integer(lowest, len(slot.options)), denied=_FLAG)

    match question.task:
        case "mentions":
            return record(picks=list_of(pick(question.slots[0], 1)))
        case "choice":
            return record(**{slot_name(i): pick(slot, 0) for i, slot in enumerate(question.slots)})
        case "numbers":
            return record(numbers=list_of(record(quote=_TEXT, denied=_FLAG)))
        case "grade":
            label = _one_of("alarm", "all_clear", "none")
            return record(label=label, quote=_TEXT, grade=integer(0, 3))
        case "claims":
            return record(wrong=list_of(_TEXT), kind=_one_of("generic", "off_topic", "on_topic"))
        case "overlap":
            options = list_of(integer(1, len(question.slots[0].options)))
            return record(concepts=list_of(record(concept=_TEXT, same=options, related=options)))
        case "summary":
            return record(summary=_TEXT)


def fits(value: object, schema: Schema) -> bool:
    return bool(jsonschema.Draft202012Validator(schema).is_valid(value))


def verdict_from(question: Question, reply: object) -> Verdict | None:
    """None unless `reply` fits the schema to the letter: no field is guessed or coerced."""
    if not isinstance(reply, dict):
        return None
    # Claude may change the case of an enum's value.
    labels = {key: reply[key].lower() for key in _LABELLED if isinstance(reply.get(key), str)}
    cell: dict[str, Any] = reply | labels
    if not fits(cell, cell_schema(question)):
        return None
    match question.task:
        case "mentions":
            return Verdict(_one_each([_pick(found) for found in cell["picks"]]))
        case "choice":
            answers = enumerate(cell[slot_name(i)] for i in range(len(question.slots)))
            return Verdict(tuple(_pick(found, slot) for slot, found in answers if found["option"]))
        case "numbers":
            picks = (Pick(quote=n["quote"], denied=n["denied"]) for n in cell["numbers"])
            return Verdict(tuple(dict.fromkeys(picks))[: question.limit])
        case "grade":
            return _graded(cell["label"], int(cell["grade"]), cell["quote"])
        case "claims":
            wrong = tuple(Pick(quote=span) for span in dict.fromkeys(cell["wrong"]) if span.strip())
            label = "consistent" if cell["kind"] == "on_topic" else cell["kind"]
            return Verdict(wrong, "hallucinated" if wrong else label)
        case "overlap":
            return _overlap(cell["concepts"], len(question.slots[0].options))
        case "summary":
            return Verdict(text=text) if (text := cell["summary"].strip()) else None


def silent(question: Question) -> Verdict:
    """The verdict on a readout that holds nothing."""
    return Verdict(label={"grade": "none", "claims": "generic"}.get(question.task, ""))


def _pick(found: dict[str, Any], slot: int = 0) -> Pick:
    return Pick(int(found["option"]) - 1, found["quote"], found["denied"], slot)


def _one_each(picks: list[Pick]) -> tuple[Pick, ...]:
    """An option is denied only if every pick of it is."""
    kept: dict[int, Pick] = {}
    for pick in sorted(picks, key=lambda pick: pick.denied):
        kept.setdefault(pick.option, pick)
    return tuple(kept.values())


def _graded(label: str, grade: int, quote: str) -> Verdict:
    if grade >= 2:
        return Verdict((Pick(quote=quote),), label, grade)
    return Verdict(label=label, grade=int(label == "alarm"))  # which is what 1 means


def _overlap(found: list[dict[str, Any]], n_options: int) -> Verdict:
    concepts = {entry["concept"].strip(): entry for entry in found if entry["concept"].strip()}
    rows = (
        tuple(
            1.0 if number in entry["same"] else 0.5 if number in entry["related"] else 0.0
            for number in range(1, n_options + 1)
        )
        for entry in concepts.values()
    )
    return Verdict(concepts=tuple(concepts), overlap=tuple(rows))
