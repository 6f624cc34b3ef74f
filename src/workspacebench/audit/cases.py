"""A run's items as cases: what is asked, what the tools read, and whose readouts stand in."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workspacebench.audit.questions import Choice, brief_for, choices_for, option
from workspacebench.core.audits import Case
from workspacebench.core.family import Family
from workspacebench.core.items import Item
from workspacebench.core.runs import GatedFamily
from workspacebench.core.seeds import digest, seed_for
from workspacebench.pipeline.judge import exam_of
from workspacebench.pipeline.tiers import first_items, twin_groups
from workspacebench.scoring.exam import Exam
from workspacebench.scoring.foils import Forms
from workspacebench.steering.arms import Pushes
from workspacebench.steering.cases import Steered
from workspacebench.subject.model import Subject
from workspacebench.subject.passes import Request


@dataclass(frozen=True)
class Scene:
    """One pass of the subject. The request's positions are the item's read sites, from 0."""

    name: str
    item: Item
    tokens: tuple[str, ...]
    request: Request
    rival: Forms = ()

    @cached_property
    def key(self) -> str:
        pushes = [(p.layer, p.position, p.vector.tolist()) for p in self.request.pushes]
        return digest(self.request.ids, self.request.positions, pushes)


@dataclass(frozen=True)
class Planned:
    case: Case
    own: Scene
    other: Scene


def _gated_scenes(gated: GatedFamily, subject: Subject) -> Iterator[Scene]:
    for decision in gated.kept:
        prompt = subject.renderer.render(decision.item)
        sites = tuple(position % len(prompt.ids) for position in decision.positions)
        request = Request(prompt.ids, sites, prompt.shared)
        yield Scene(decision.id, decision.item, decision.tokens, request)


def _clue_scenes(steered: Steered, pushes: Pushes, seed: int) -> Iterator[Scene]:
    """Each verified clue twice: as it is, and steered to one of its rivals."""
    for clue in steered.kept:
        swap = random.Random(seed_for(seed, "rival", clue.id)).choice(clue.swaps)
        request = Request(clue.ids, clue.positions)
        yield Scene(clue.id, clue.item, clue.tokens, request)
        pushed = replace(request, pushes=(pushes[clue.arm(swap)],))
        yield Scene(clue.arm(swap), clue.item, clue.tokens, pushed, swap.forms)


def _donor(scene: Scene, scenes: Sequence[Scene], seed: int) -> Scene | None:
    """From another cluster, and drawn with no regard to its key.

    A steered case gets a steered donor where there is one, so that the control keeps whatever
    marks a push leaves in a readout.
    """
    others = [other for other in scenes if other.item.group != scene.item.group]
    alike = [other for other in others if bool(other.rival) == bool(scene.rival)] or others
    return random.Random(seed_for(seed, "donor", scene.name)).choice(alike) if alike else None


def _planned(scene: Scene, donor: Scene, choice: Choice, seed: int) -> Planned:
    case = Case(
        id=scene.name,
        item=scene.item.id,
        cluster=scene.item.group,
        brief=brief_for(scene.item, scene.tokens, choice, seed),
        key=option(scene.rival or choice.gold),
        implied=option(choice.gold) if scene.rival else "",
        inputs=digest(scene.key, donor.key),
        donor=donor.name,
    )
    return Planned(case, scene, donor)


def _plan(scenes: Iterable[Scene], choices: Mapping[str, Choice], seed: int) -> list[Planned]:
    asked = [scene for scene in scenes if scene.item.id in choices]
    return [
        _planned(scene, donor, choices[scene.item.id], seed)
        for scene in asked
        if (donor := _donor(scene, asked, seed))
    ]


def plan_gated(gated: GatedFamily, subject: Subject, seed: int) -> list[Planned]:
    return _plan(_gated_scenes(gated, subject), choices_for(exam_of(gated, {})), seed)


def plan_clues(steered: Steered, pushes: Pushes, seed: int) -> list[Planned]:
    """A clue has one brief, steered or not, so that only a readout can tell the two apart."""
    kept, every = (tuple(clue.item for clue in clues) for clues in (steered.kept, steered.cases))
    plain = choices_for(Exam(Family(name="clues"), kept, every))
    choices = {
        clue.id: plain[clue.id].with_rivals([swap.forms for swap in clue.swaps])
        for clue in steered.kept
        if clue.id in plain
    }
    return _plan(_clue_scenes(steered, pushes, seed), choices, seed)


def first_cases(plan: Sequence[Planned], limit: int | None, seed: int) -> list[Planned]:
    """Up to `limit` gated items and as many clues. A higher limit only adds cases."""
    by_item: dict[str, list[Planned]] = {}
    for planned in plan:
        by_item.setdefault(planned.case.item, []).append(planned)
    chosen: list[Planned] = []
    for clues in (False, True):
        items = [c[0].own.item for c in by_item.values() if any(p.case.steered for p in c) == clues]
        groups = sorted(twin_groups(items), key=lambda group: digest(seed, "audit", group[0].id))
        for group in first_items(groups, limit or math.inf):
            chosen += [planned for item in group for planned in by_item[item.id]]
    return chosen
