"""`present` for one result: over its items, at the cells that its reader was given."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from workspacebench import stats
from workspacebench.core.errors import InputError
from workspacebench.core.items import Item
from workspacebench.core.presence import Guess, ItemPresence, Presence
from workspacebench.core.results import Interval, Results
from workspacebench.core.runs import GatedFamily
from workspacebench.pipeline.checking import Plan
from workspacebench.pipeline.presence.design import NotMeasured, lack_in, require_enough
from workspacebench.scoring.dataset import Dataset
from workspacebench.store.runs import RunFolder, is_unchanged, read_presence, read_stamp

_SCALE = (-1.0, 1.0)
_GAIN_SCALE = (-2.0, 1.0)
"""Of `present` less a control, which counts as 0 to 1."""
_CROSS_VALIDATED_WIDTH = (1 + 2 / np.pi) ** 0.5
"""Under cross-validation each item helps to guess the others, which a bootstrap does not see.

For two classes and no signal, that multiplies the variance by up to about 1 + 2 / pi.
"""


def with_present(
    results: Results, run: RunFolder | None, gated: GatedFamily, plan: Plan
) -> Results:
    """`gated` keeps the items that were scored, which may be fewer than the run's."""
    try:
        presence = _saved(run, gated)
        items = [decision.item for decision in gated.kept]
        return results.with_extras(**figures(presence, items, results.config.layers, plan))
    except (NotMeasured, InputError) as reason:
        return results.with_extras(present_reason=str(reason))


def _saved(run: RunFolder | None, gated: GatedFamily) -> Presence:
    if lack := lack_in(Dataset.of(gated)):
        raise NotMeasured(lack)
    if run is None or not gated.model:
        raise NotMeasured("it needs the model's cells; judge against a run, with `--bank RUN`")
    path = run.presence(gated.family.name)
    if not path.exists():
        raise NotMeasured("this run has not measured it; `wsb run` or `wsb produce` adds it")
    stamp = read_stamp(path)
    if not stamp or not is_unchanged(path, stamp):
        raise NotMeasured("its file was cut off or changed; repeat the run to rebuild it")
    presence = read_presence(path)
    if presence.gate_key != gated.key:
        raise NotMeasured("its file is of other items; repeat the run to rebuild it")
    if presence.reason:
        raise NotMeasured(presence.reason)
    return presence


def figures(
    presence: Presence, items: Sequence[Item], layers: Sequence[int], plan: Plan
) -> dict[str, object]:
    """The fields of `Extras`."""
    if untested := [layer for layer in layers if layer not in presence.layers]:
        raise NotMeasured(f"the run did not read layer {untested[0]}; add it with --layers")
    margins, at_layers = np.array(presence.margins), np.isin(presence.layers, layers)
    hardest_for_words = [_hardest_for_words(presence, fold) for fold in range(len(margins))]
    tested, of_cells, of_words = [], [], []
    for item in items:
        if saved := presence.items.get(item.id):
            at_positions = np.isin(saved.positions, plan.positions.get(item.id, saved.positions))
            if (given := np.outer(at_layers, at_positions)).any():
                tested.append(item)
                of_cells.append(_chosen(saved, np.where(given, margins[saved.fold], -np.inf)))
                of_words.append(saved.control[hardest_for_words[saved.fold]])
    require_enough(tested)
    present, control = _above_chance(tested, of_cells), _above_chance(tested, of_words)
    if not any(each.count for each in present) or not any(each.count for each in control):
        raise NotMeasured("these items all have the same gold")
    # A control that falls below chance has bad luck, which is no evidence for the cells.
    baseline = _shares(control)
    if fmean(baseline) <= 0:
        baseline = [0.0] * len(tested)
    gains = [
        stats.Observation(item.group, ours - theirs)
        for item, ours, theirs in zip(tested, _shares(present), baseline, strict=True)
    ]
    fields: dict[str, object] = {
        "n_present": sum(not item.control for item in tested),
        "present_method": presence.method,
    }
    width = _CROSS_VALIDATED_WIDTH if presence.cross_validated else 1.0
    for name, each, scale in (
        ("present", present, _SCALE),
        ("present_control", control, _SCALE),
        ("present_gain", gains, _GAIN_SCALE),
    ):
        fields[name], fields[f"{name}_ci95"] = _estimate(each, width, scale)
    return fields


def _chosen(saved: ItemPresence, margins: np.ndarray) -> Guess:
    """The cells' guess, in the comparison whose best cell is the worst.

    `margins` [comparisons, layers, positions] are of the other folds' items.
    """
    hardest = int(margins.max(axis=(1, 2)).argmin())
    layer, position = np.unravel_index(margins[hardest].argmax(), margins.shape[1:])
    return saved.cells[hardest][layer][position]


def _hardest_for_words(presence: Presence, fold: int) -> int:
    """The comparison in which the control does worst on the other folds' items.

    It need not be the cells' hardest. Words may tell a gold from answers that are not in the
    prompt, and yet not from the decoys that are.
    """
    guesses = np.array([each.control for each in presence.items.values() if each.fold != fold])
    hit, chance = guesses.mean(0).T  # each [comparisons]
    # Where chance is 1, the items have one gold, and the words tell nothing.
    rates = np.divide(hit - chance, 1 - chance, out=np.zeros_like(hit), where=chance < 1)
    return int(rates.argmin())


def _above_chance(items: Sequence[Item], guesses: Sequence[Guess]) -> list[stats.Observation]:
    """Their rate is (accuracy - chance) / (1 - chance)."""
    return [
        stats.Observation(item.group, hit - chance, 1 - chance)
        for item, (hit, chance) in zip(items, guesses, strict=True)
    ]


def _shares(observations: Sequence[stats.Observation]) -> list[float]:
    """Their plain mean is the rate."""
    usual = fmean(each.count for each in observations)
    return [each.total / usual for each in observations]


def _estimate(
    observations: Sequence[stats.Observation], width: float, scale: Interval
) -> tuple[float | None, Interval | None]:
    """The rate, and its interval made `width` times as wide."""
    point, ends = stats.rate(observations), stats.interval(observations, scale)
    if point is None or ends is None:
        return point, None
    low, high = (point + width * (end - point) for end in ends)
    return point, stats.clipped((low, high), scale, point)
