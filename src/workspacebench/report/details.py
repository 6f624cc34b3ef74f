"""All the figures of one result, which the page shows when its cell is opened."""

from workspacebench.core.results import Estimate, Numbers, Scores
from workspacebench.report import caveats, floors
from workspacebench.report.diagnosis import MEANINGS, diagnose
from workspacebench.report.sources import Entry
from workspacebench.report.table import Caveat, Cell, Table
from workspacebench.report.wording import STATES, bounds, estimate, items_of, spaced


def standing(entry: Entry) -> str:
    """Why the result must not be quoted as it stands, or ""."""
    extras = entry.results.numbers.extras
    if extras.status != "measured":
        return f"{STATES[extras.status].capitalize()}. {extras.reason}"
    if floor := floors.reached(entry.results):
        return f"It does not clear its floor: {floor}."
    if missing := floors.describe_missing(entry.results):
        return f"It does not clear its floors, since some are missing: {missing}."
    return ""


def diagnosis(entry: Entry) -> tuple[str, str]:
    """Its name, and then what that means and the figures that it rests on."""
    found = diagnose(entry)
    return found.label.capitalize(), f"{MEANINGS[found.label]} {found.detail}"


def tables(entry: Entry) -> list[Table]:
    return [table for table in (_scores_table(entry), _facts_table(entry)) if table.rows]


def _scores_row(label: str, scores: Scores, *own_caveats: Caveat) -> list[Cell]:
    net, value = estimate(scores.net, scores.net_ci95), estimate(scores.value, scores.ci95)
    n = scores.n - scores.n_controls
    return [Cell(label, caveats=own_caveats), Cell(net), Cell(value), Cell(n or "")]


def _floor_rows(entry: Entry) -> list[list[Cell]]:
    """A floor that was judged in part has its figures, and is marked as missing too."""
    extras, missing = entry.results.numbers.extras, caveats.missing_floors(entry)
    rows = []
    for name in dict.fromkeys([*extras.floors, *extras.missing_floors, *extras.uncounted_floors]):
        marks = missing if name in extras.missing_floors else caveats.uncounted_floor(entry, name)
        scores = extras.floors.get(name, Scores())
        rows.append(_scores_row(f"floor: {spaced(name)}", scores, *marks))
    return rows


def _scores_table(entry: Entry) -> Table:
    numbers, extras = entry.results.numbers, entry.results.numbers.extras
    rows = []
    if extras.provisional:
        rows.append(_scores_row("provisional, and no result", extras.provisional))
    if extras.status in ("measured", "weak_judge"):
        own = Scores(
            value=numbers.value,
            ci95=numbers.ci95,
            net=extras.net,
            net_ci95=extras.net_ci95,
            n=entry.results.n,
        )
        rows.append(_scores_row("this reader", own, *caveats.of(entry)))
        if extras.best_layer:
            rows.append(_scores_row("at its best layer, chosen on other items", extras.best_layer))
        rows += [_scores_row(f"recall at {k}", scores) for k, scores in extras.recall.items()]
        rows += _floor_rows(entry)
        if len(extras.by_rung) > 1:
            rows += [_scores_row(f"rung {n}", scores) for n, scores in extras.by_rung.items()]
        rows += [_scores_row(f"layer {n}", scores) for n, scores in sorted(extras.by_layer.items())]
    return Table("Scores", ["", "net", f"value ({numbers.metric})", "n"], rows)


def _rates(numbers: Numbers) -> dict[str, Estimate]:
    extras, higher = numbers.extras, numbers.higher_is_better
    steered = Estimate(value=extras.steered, ci95=extras.steered_ci95, n=extras.n_steered)
    gains = extras.gain_over if extras.status == "measured" else {}
    rates = {
        "present": Estimate(value=extras.present, ci95=extras.present_ci95, n=extras.n_present),
        "its control": Estimate(value=extras.present_control, ci95=extras.present_control_ci95),
        "present less control": Estimate(value=extras.present_gain, ci95=extras.present_gain_ci95),
        "foil rate": Estimate(value=extras.foil_rate),
        "item coverage": Estimate(value=extras.item_coverage),
        **extras.details,
        **{f"gain over {name}": gain for name, gain in gains.items()},
        "steered": steered,
        "steered at later tokens": extras.steered_later,
    }
    controls = (name for name in extras.steering if name != "after_push")
    rates |= {f"steering: {name}": extras.steering[name] for name in controls}
    for floor, figures in extras.steering_floors.items():
        shown = (name for name in ("value", "net", "steered", "after_push") if name in figures)
        rates |= {f"steering floor, {floor}: {name}": figures[name] for name in shown}
    rates["distinct readouts"] = Estimate(value=extras.distinct_share)
    if error := extras.judge_error:
        passes, fails = ("false passes", "false fails") if higher else ("false alarms", "misses")
        rates |= {f"judge's {passes}": error.passes, f"judge's {fails}": error.fails}
        rates["judge's κ"] = error.kappa or Estimate()
    return rates


def _facts_table(entry: Entry) -> Table:
    extras, counts = entry.results.numbers.extras, entry.results.counts
    facts = {}
    for name, rate in _rates(entry.results.numbers).items():
        if rate.value is not None:
            size = f", n {rate.n}" if rate.n else ""
            facts[spaced(name)] = estimate(rate.value, rate.ci95) + size
    amounts = {
        "cells an item": extras.cells_per_item,
        "words a cell": extras.words_per_cell,
        "cells missing": counts.n_missing_cells,
        "cells unjudged": counts.n_unjudged_cells,
        "cells empty": counts.n_empty_cells,
        "void verdicts": counts.n_void_verdicts,
    }
    facts |= {name: f"{round(amount, 1):,}" for name, amount in amounts.items() if amount}
    if extras.bounds:
        facts["value's bounds"] = bounds(extras.bounds)
    if extras.judge_error:
        facts["judge's error"] = f"measured on {extras.judge_error.measured_on}"
    elif extras.status == "measured":
        facts["judge's error"] = "not measured; `wsb calibrate` measures it"
    steps = (f"{n} {spaced(step)}" for step, n in extras.steering_steps.items() if n)
    facts["clues for steering"] = ", ".join(steps)
    facts |= {"steering": extras.steering_reason, "judge": entry.judge, "model": entry.model}
    facts["items"] = items_of([entry.results])
    if gate := entry.gate:
        facts["passed the gate"] = ", ".join(map(str, gate.by_rung))
        facts |= {"dropped": gate.reasons, "the quick tier chose": str(gate.choice or "")}
        facts["injected at"] = str(gate.injection or "")
    return Table.from_pairs("Other figures", facts)
