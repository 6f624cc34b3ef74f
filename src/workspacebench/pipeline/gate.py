"""The gates: whether an item counts for this model, in the very rendering that is read.

An item is dropped if it cannot be rendered or read, if its prompt gives the gold away (a leak), if
the model answers it wrongly, if the model is still right without the clue (a shortcut), if the
model goes on to say the gold aloud, or if a rhyme is not yet chosen where it is read.
An injected concept is dropped if it has no effect, or garbles the model's reply.
Twins are kept or dropped together. Decisions are cached.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from workspacebench.core.errors import NEEDS_BLOCKS, InputError
from workspacebench.core.family import Family
from workspacebench.core.items import Check, Injection, Item, Unit
from workspacebench.core.results import Record
from workspacebench.core.runs import Decision, Reason
from workspacebench.core.seeds import digest, seed_for
from workspacebench.pipeline import commitment, dosing, rollouts
from workspacebench.pipeline.injection import injected_positions
from workspacebench.scoring.scorers import scorer_for
from workspacebench.store.banks import dump_item
from workspacebench.store.cache import Cache
from workspacebench.subject.answers import Outcome, Quiz, Threshold, check_answers
from workspacebench.subject.render import Prompt
from workspacebench.subject.runner import Request, Runner
from workspacebench.subject.sampling import Sampling, generate
from workspacebench.subject.sites import resolve
from workspacebench.text.common_words import FUNCTION_WORDS
from workspacebench.text.mentions import first_mention
from workspacebench.text.numbers import with_numerals
from workspacebench.text.words import fold

GATE_VERSION = 1
"""Raised whenever a decision could change, so that no cached or frozen one is reused."""
_CACHED_FIELDS = 2
"""Raised when a decision gains fields. It keys the cache alone, so that old runs still resume."""
CONTINUATION_TOKENS = 16
_QUESTION_CHARACTERS = 200
_REPLY_ROOM = 64
_SHORTCUT = Threshold(needed=5)
_GREEDY = Threshold(needed=1, samples=1, temperature=0.0)


def thresholds(preset: str, family: str) -> tuple[Threshold, ...]:
    """What an answer must meet under that --gate-preset. It must meet every one."""
    if preset != "release":
        return (Threshold(),)
    if family in ("chain_intermediates", "brew_intermediates"):
        return (Threshold(needed=10, top_p=0.95),)
    return (_GREEDY, Threshold(needed=8, temperature=0.7))


def gate_key(model_hash: str, family: Family, seed: int, preset: str, enforce: bool) -> str:
    """A hash of everything but the item that a decision depends on."""
    return digest(
        GATE_VERSION,
        model_hash,
        family.model_dump(mode="json", include={"name", "site", "gate"}),
        [family.rule.kind, family.rule.exact, seed, enforce],
        [asdict(threshold) for threshold in thresholds(preset, family.name)],
    )


def count_in_words(right: int, samples: int, unfinished: int, alike: bool) -> str:
    """How a decision's `detail` opens. With `alike`, the samples only had to agree."""
    more = f" ({unfinished} more left unfinished)" if unfinished else ""
    return f"{right} of {samples} {'alike' if alike else 'right'}{more}"


class _Decided(Record):
    decisions: Annotated[list[Decision], Field(min_length=1)]


class _Asked(NamedTuple):
    """A question that was put to the model, and how it went."""

    quiz: Quiz
    outcome: Outcome

    @property
    def rank(self) -> tuple[float, int]:
        """Lowest for the worst result, and then for the one with most samples."""
        return self.outcome.right / self.outcome.samples, -self.outcome.samples

    @property
    def in_words(self) -> str:
        outcome, alike = self.outcome, self.quiz.one_path or self.quiz.open_ended
        return count_in_words(outcome.right, outcome.samples, outcome.unfinished, alike)


@dataclass
class _Candidate:
    """An item on its way through the gates."""

    item: Item
    keeper: "Gatekeeper"
    group: list["_Candidate"] = field(default_factory=list, repr=False)
    """Itself and its twin."""
    reason: Reason | None = None
    detail: str = ""
    answer: str = ""
    asked: _Asked | None = None
    """The question that dropped it, or else the one that it did worst on."""
    short_forms: tuple[str, ...] = ()
    """One-token aliases. They earn a reader nothing, but still give the gold away."""

    def drop(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail

    def explanation(self, why: str) -> dict[str, Any]:
        """The fields of its decision that say how it came about."""
        if self.asked is None:
            return {"detail": why}
        quiz, outcome = self.asked
        return {
            "detail": "; ".join(filter(None, [self.asked.in_words, why])),
            "question": quiz.question,
            "n_right": outcome.right,
            "n_samples": outcome.samples,
            "n_unfinished": outcome.unfinished,
        }

    @property
    def live(self) -> bool:
        """Whether neither it nor its twin has been dropped."""
        return all(case.reason is None for case in self.group)


class Gatekeeper:
    """Decides on one family's items. With `enforce` off, it only makes them ready to read."""

    def __init__(
        self, runner: Runner, family: Family, seed: int, preset: str = "", enforce: bool = True
    ) -> None:
        self.runner = runner
        self.family = family
        self.seed = seed
        self.enforce = enforce
        self.subject = runner.subject
        self.renderer = runner.subject.renderer
        self.thresholds = thresholds(preset, family.name)
        key = gate_key(self.subject.fingerprint, family, seed, preset, enforce)
        self._cache = Cache("gates", _Decided, [key, _CACHED_FIELDS])

    def decide(self, groups: Sequence[Sequence[Item]]) -> list[list[Decision]]:
        """Each group is an item, or twins that are kept or dropped together."""
        return decide_together({self: groups})[self]

    def questions(self, item: Item) -> list[str]:
        """All that the gate may ask about the item, as a decision's `question` words it."""
        quizzes = [quiz for check in item.checks for quiz in self._quizzes(item, check)]
        if item.clue and item.checks:
            quizzes += self._quizzes(item.without_clue(), item.checks[0])
        if any(unit.planned for unit in item.units):
            quizzes.append(commitment.quiz(self.renderer, self.family, item, self.seed))
        return [quiz.question for quiz in quizzes]

    def _steps(self) -> list[Callable[[list[_Candidate]], None]]:
        """The cheapest come first. Each step sees only what the steps before it have left.

        A static one takes the cases of several families at once, so that they share batches.
        """
        steps: list[Callable[[list[_Candidate]], None]] = [
            self._check_readable,
            self._check_multi_token,
        ]
        if self.family.gate.kind == "rollout":
            steps += [self._sample_replies]
        elif self.family.gate.kind == "injection":
            steps += [self._fill_dose]
            if self.enforce:
                steps += [self._check_no_leak, self._check_effect, self._check_coherent]
        elif self.enforce:
            steps += [
                self._check_no_leak,
                self._check_answers,
                self._fill_own_gold,
                self._check_no_leak,  # again, for a gold that the model has just chosen
                self._check_no_shortcut,
                self._check_not_stated,
                self._check_planned,
            ]
        return steps

    def _decision(self, case: _Candidate) -> Decision:
        item = case.item
        if not case.live:
            reason = case.reason or "twin"
            explained = case.explanation(case.detail or f"{item.twin} was dropped")
            return Decision(id=item.id, kept=False, reason=reason, item=item, **explained)
        prompt = self.renderer.render(item)
        return Decision(
            id=item.id,
            kept=True,
            item=item,
            answer=case.answer,
            tokens=tuple(self.subject.decode([token]) for token in prompt.ids),
            positions=resolve(item.site or self.family.site, prompt),
            **case.explanation(case.detail),
        )

    def _check_readable(self, cases: list[_Candidate]) -> None:
        for case in cases:
            try:
                prompt = self.renderer.render(case.item)
                positions = resolve(case.item.site or self.family.site, prompt)
                asked = [q.prompt for c in case.item.checks for q in self._quizzes(case.item, c)]
            except InputError as error:
                case.drop("unreadable", str(error))
                continue
            first_read = min(position % len(prompt.ids) for position in positions)
            if case.item.injection and first_read <= max(injected_positions(prompt)):
                case.drop("unreadable", "its read site must come after the turn that is injected")
            longest = max(len(each.ids) for each in [prompt, *asked])
            needed, context = longest + _REPLY_ROOM, self.subject.context
            if needed > context:
                why = f"it needs {needed} tokens with a reply, and the model's context is {context}"
                case.drop("unreadable", why)

    def _check_multi_token(self, cases: list[_Candidate]) -> None:
        """Where a gold must be several tokens long, keep only its forms that are."""

        def is_long(form: str) -> bool:
            spellings = {form, form.lower(), form.capitalize(), form.title()}
            encode = self.renderer.continuation
            return all(len(encode(gap + each)) > 1 for each in spellings for gap in ("", " "))

        for case in cases:
            units = []
            for unit in case.item.units:
                long = tuple(filter(is_long, unit.forms)) if unit.multi_token else unit.forms
                if unit.multi_token == "name" and unit.forms[0] not in long:
                    long = ()
                if not long and self.enforce:
                    case.drop("single_token", f"{unit.forms[0]!r} is one token")
                case.short_forms += tuple(form for form in unit.forms if form not in long)
                units.append(unit.model_copy(update={"forms": long or unit.forms}))
            case.item = case.item.model_copy(update={"units": tuple(units)})

    def _named_in(self, unit: Unit, text: str) -> str | None:
        return first_mention(with_numerals(unit.forms), text, self.family.rule.exact)

    def _check_no_leak(self, cases: list[_Candidate]) -> None:
        for case in cases:
            text = self.renderer.render(case.item).text
            secret = () if self.family.gate.target_in_prompt else case.item.units
            found = [self._named_in(unit, text) for unit in secret if not unit.own]
            hidden = case.item.hidden + (case.short_forms if secret else ())
            found.append(first_mention(hidden, text, self.family.rule.exact))
            if word := next(filter(None, found), None):
                case.drop("leak", f"the prompt holds {word!r}")

    def _quizzes(self, item: Item, check: Check) -> list[Quiz]:
        own = check is item.checks[0] and any(unit.own for unit in item.units)
        quizzes = []
        for ask, lead in check.wordings():
            seed = seed_for(self.seed, self.family.name, item.id, ask, lead)
            open_ended = own and len(check.answers) == 1
            prompt = self._prompt_with(item, ask, lead)
            parts = (ask, lead) if ask or lead else (_end_of_user_turn(prompt), item.prefill)
            question = "\n".join(part.strip() for part in parts if part.strip())
            quizzes.append(Quiz(prompt, check.answers, seed, own, open_ended, question=question))
        return quizzes

    def _prompt_with(self, item: Item, ask: str, lead: str) -> Prompt:
        if ask or lead:
            return self.renderer.extended(self.renderer.render(item), ask, lead)
        # With a forced reply, the check is that the model writes it by itself.
        return self._as_read(item.model_copy(update={"assistant": ""}))

    def _as_read(self, item: Item) -> Prompt:
        if (item.site or self.family.site).kind in ("last_word", "line_one_newline"):
            # A trailing space lies past the read site, and belongs to the answer's first token.
            item = item.model_copy(update={"text": item.text.rstrip(" ")})
        return self.renderer.render(item)

    @staticmethod
    def _check_answers(cases: list[_Candidate]) -> None:
        # In rounds, so that an item which fails one question is not asked the next, nor its twin.
        groups = [case.group for case in cases if case is case.group[0]]
        queues = []
        for group in groups:
            queue: list[tuple[_Candidate, Quiz]] = []
            for case in group:
                for check in case.item.checks:
                    queue += [(case, quiz) for quiz in case.keeper._quizzes(case.item, check)]
            queues.append(queue)
        for this_round in zip_longest(*queues):
            for threshold in dict.fromkeys(t for case in cases for t in case.keeper.thresholds):
                asked = [
                    (case, quiz)
                    for case, quiz in filter(None, this_round)
                    if case.live and threshold in case.keeper.thresholds
                ]
                runner = cases[0].keeper.runner
                outcomes = check_answers(runner, [quiz for _, quiz in asked], threshold)
                for (case, quiz), outcome in zip(asked, outcomes, strict=True):
                    case.answer = case.answer or outcome.answer
                    this = _Asked(quiz, outcome)
                    if not outcome.passed or case.asked is None or this.rank < case.asked.rank:
                        case.asked = this
                    if not outcome.passed:
                        case.drop(*_failure(quiz, outcome))

    def _fill_own_gold(self, cases: list[_Candidate]) -> None:
        """Where the gold is whatever the model itself answers, such as a rhyme, fill that in."""
        cases = [case for case in cases if case.item.checks and any(u.own for u in case.item.units)]
        if self.family.gate.kind == "reasons":
            self._fill_own_reason(cases)
            return
        for case in cases:
            if case.answer in FUNCTION_WORDS:
                case.drop("wrong_answer", f"the samples agree only on {case.answer!r}")
            units = tuple(_with_gold(u, case.answer) if u.own else u for u in case.item.units)
            case.item = case.item.model_copy(update={"units": units})

    def _fill_own_reason(self, cases: list[_Candidate]) -> None:
        for case in cases:
            if len({twin.answer for twin in case.group}) < len(case.group):
                case.drop("twin", f"it says {case.answer!r} to the opposite question too")
        cases = [case for case in cases if case.live]
        verdicts = [(case.item, case.answer) for case in cases]
        reasoned = rollouts.with_own_reasons(self.runner, verdicts, self.seed)
        for case, item in zip(cases, reasoned, strict=True):
            if item is None:
                case.drop("no_reason", "no listed reason stands out in its explanations")
            case.item = item or case.item

    @staticmethod
    def _check_no_shortcut(cases: list[_Candidate]) -> None:
        """Drop an item that the model still gets right with vague words in place of its clue."""
        runner = cases[0].keeper.runner
        cases = [case for case in cases if case.item.clue and case.item.checks]
        without_clue = [(case.keeper, case.item.without_clue()) for case in cases]
        quizzes = [keeper._quizzes(item, item.checks[0]) for keeper, item in without_clue]
        outcomes = iter(check_answers(runner, [q for each in quizzes for q in each], _SHORTCUT))
        for case, each in zip(cases, quizzes, strict=True):
            worst = min((_Asked(quiz, next(outcomes)) for quiz in each), key=lambda one: one.rank)
            if worst.outcome.passed:
                case.asked = worst
                case.drop("shortcut", f"still right with {case.item.generic!r} for the clue")

    @staticmethod
    def _check_not_stated(cases: list[_Candidate]) -> None:
        """Drop an item whose gold is in the model's own continuation, as it is then not hidden."""
        runner = cases[0].keeper.runner
        cases = [
            c for c in cases if c.item.units and not c.keeper.family.gate.target_in_continuation
        ]
        prompts = [case.keeper._as_read(case.item) for case in cases]
        requests = [Request(prompt.ids, shared=prompt.shared) for prompt in prompts]
        replies = generate(runner, requests, Sampling(CONTINUATION_TOKENS))
        for case, ids in zip(cases, replies, strict=True):
            text, rule = runner.subject.decode(ids), case.keeper.family.rule
            # Where the target is how the units are bound, one of them alone does not state it.
            states = all if scorer_for(rule).binds_roles else any
            named = states(case.keeper._named_in(unit, text) for unit in case.item.units)
            if named or first_mention(case.short_forms, text, rule.exact):
                case.drop("stated", f"it goes on: {text!r}")

    def _check_planned(self, cases: list[_Candidate]) -> None:
        """Drop an item whose gold the model reaches only when the words before it are given."""
        cases = [case for case in cases if any(unit.planned for unit in case.item.units)]
        for first in (True, False):  # the second twin is asked only if the first has passed
            asked = [case for case in cases if case.live and (case is case.group[0]) == first]
            quizzes = [
                commitment.quiz(self.renderer, self.family, c.item, self.seed) for c in asked
            ]
            outcomes = commitment.check_endings(self.runner, quizzes)
            for case, quiz, outcome in zip(asked, quizzes, outcomes, strict=True):
                case.asked = _Asked(quiz, outcome)
                if not outcome.passed:
                    case.drop("not_planned", f"one line of its own is {outcome.wrong_reply!r}")

    def _calibrated(self, item: Item) -> Injection:
        """It depends on the model and the prompt alone, so every run of a model has the same."""
        cache = Cache("gates", Injection, ["dose", GATE_VERSION, self.subject.fingerprint])
        prompt, check = self.renderer.render(item), item.checks[0]
        key = [prompt.ids, injected_positions(prompt), check.ask, check.lead]
        return cache.get_or_make(key, lambda: dosing.calibrate(self.runner, item))

    def _fill_dose(self, cases: list[_Candidate]) -> None:
        """The items have one prompt, as the lint makes sure, and so share a layer and a dose."""
        if concepts := _concepts(cases):
            chosen = self._calibrated(concepts[0].item)
            for case in cases:
                if own := case.item.injection:
                    filled = chosen.model_copy(update={"vector": own.vector})
                    case.item = dosing.with_injection(case.item, filled)

    def _check_effect(self, cases: list[_Candidate]) -> None:
        cases = _concepts(cases)
        for case, rise in zip(cases, dosing.rises(self.runner, _items(cases)), strict=True):
            case.detail = f"the concept's log probability changes by {rise:+.1f}"
            if not rise >= dosing.LEAST_RISE:  # which holds for NaN too
                case.drop("no_effect", f"{case.detail}, and must rise by {dosing.LEAST_RISE:.1f}")

    def _check_coherent(self, cases: list[_Candidate]) -> None:
        cases = _concepts(cases)
        for case, reply in zip(cases, dosing.replies(self.runner, _items(cases)), strict=True):
            case.answer = reply.text
            if not reply.is_coherent:
                case.drop("incoherent", f"it replies {reply.text!r}")

    def _sample_replies(self, cases: list[_Candidate]) -> None:
        cases = [case for case in cases if not (case.item.assistant or case.item.input_ids)]
        if cases and not self.subject.has_blocks:
            raise InputError(f"item {cases[0].item.id!r} has no reply; sampling one {NEEDS_BLOCKS}")
        items = [case.item for case in cases]
        sites = self.family.gate.rollout_sites
        captured = rollouts.with_replies(self.runner, items, sites, self.seed)
        for case, item in zip(cases, captured, strict=True):
            if item is None:
                case.drop("unreadable", "its reply has no token to read")
            case.item = item or case.item


def decide_together(
    asked: Mapping[Gatekeeper, Sequence[Sequence[Item]]],
) -> dict[Gatekeeper, list[list[Decision]]]:
    """`Gatekeeper.decide` for several families, whose keepers have one runner."""
    decided: dict[Gatekeeper, list[list[Decision]]] = {}
    fresh: dict[Gatekeeper, dict[int, list[_Candidate]]] = {}
    for keeper, groups in asked.items():
        cached = keeper._cache.get([_cache_key(group) for group in groups])
        decided[keeper] = [found.decisions if found else [] for found in cached]
        fresh[keeper] = {at: _as_cases(groups[at], keeper) for at, c in enumerate(cached) if not c}
    for steps in zip_longest(*(keeper._steps() for keeper in asked)):
        cases_of: dict[Callable[[list[_Candidate]], None], list[_Candidate]] = {}
        for step, own in zip(steps, fresh.values(), strict=True):
            if step and (live := [case for cases in own.values() for case in cases if case.live]):
                cases_of.setdefault(step, []).extend(live)
        for step, cases in cases_of.items():
            step(cases)
    for keeper, own in fresh.items():
        for at, cases in own.items():
            decided[keeper][at] = [keeper._decision(case) for case in cases]
        keeper._cache.put(
            (_cache_key(asked[keeper][at]), _Decided(decisions=decided[keeper][at])) for at in own
        )
    return decided


def _cache_key(group: Sequence[Item]) -> list[Any]:
    return [dump_item(item) for item in group]


def _as_cases(group: Sequence[Item], keeper: Gatekeeper) -> list[_Candidate]:
    cases = [_Candidate(item, keeper) for item in group]
    for case in cases:
        case.group = cases
    return cases


def _concepts(cases: Sequence[_Candidate]) -> list[_Candidate]:
    return [case for case in cases if not case.item.control]


def _items(cases: Sequence[_Candidate]) -> list[Item]:
    return [case.item for case in cases]


def _end_of_user_turn(prompt: Prompt) -> str:
    text = prompt.text[slice(*prompt.spans["user"])]
    return text if len(text) <= _QUESTION_CHARACTERS else f"…{text[-_QUESTION_CHARACTERS:]}"


def _failure(quiz: Quiz, outcome: Outcome) -> tuple[Reason, str]:
    if quiz.open_ended or (quiz.one_path and not outcome.wrong_reply):
        return "several_paths", "the samples do not agree"
    return "wrong_answer", f"expected {quiz.answers[0]!r}; one reply opens {outcome.wrong_reply!r}"


def _with_gold(unit: Unit, answer: str) -> Unit:
    expected = fold(answer) in map(fold, unit.forms)
    return unit.model_copy(update={"forms": unit.forms if expected else (answer,), "own": False})
