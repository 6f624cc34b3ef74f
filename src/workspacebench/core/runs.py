"""What a run records: its settings, and the gate's decision on each candidate."""

from collections import Counter
from typing import Any, Literal

from workspacebench.core.family import Family, Split
from workspacebench.core.gate_counts import GateCounts, InjectionChoice, RungChoice, RungCount
from workspacebench.core.items import Item
from workspacebench.core.results import Record

RUN_FORMAT = 1
GATE_FORMAT = 1
FIRST_FLOORS = ("lucky_guess", "prompt_only", "prompt_echo", "shuffled", "final_layer")
"""Those of release 0.1.0, whose runs do not list their own."""

Reason = Literal[
    "leak",  # the intermediate is in the prompt
    "wrong_answer",
    "stated",  # the model's continuation states the intermediate
    "several_paths",  # the samples do not agree on one answer
    "shortcut",  # it is still answered with the clue made generic
    "single_token",  # no form of a multi-token target is several tokens
    "no_reason",  # the model's explanations give none of the listed reasons
    "not_planned",  # left to write the line itself, the model does not end it with the gold
    "no_effect",  # injecting the concept hardly raises its probability
    "incoherent",  # the injection garbles the model's reply
    "twin",  # its twin was dropped, or got the same verdict
    "unreadable",  # too long for the model, or the read site is not in it
    "unused",  # it passed, but the tier did not need it
    "not_tried",  # the tier had enough items, or had spent its tries
]


class Decision(Record):
    """One line of `gate/<family>.jsonl`."""

    id: str
    kept: bool
    reason: Reason | None = None
    detail: str = ""
    """The reason and the count in words, such as "6 of 10 right; expected 'Paris'"."""
    question: str = ""
    """What the counts are of: the question that dropped it, or else the one that it did worst on.

    It is a check's `ask` and `lead` with the options filled in, or the end of the prompt itself.
    For a `shortcut` it was asked without the clue. It is empty if nothing was asked.
    """
    n_right: int | None = None
    n_samples: int | None = None
    n_unfinished: int = 0
    """Sampling stops once the outcome is settled. This many more might have been right."""
    item: Item
    """Where it is kept, as it is read and scored: the model's own rhyme or rollout is filled in."""
    answer: str = ""
    """What the model gave for the first check, or its own reply under an injection."""
    tokens: tuple[str, ...] = ()
    """The rendered prompt of a kept item, as each token's text."""
    positions: tuple[int, ...] = ()
    """The read sites, as a readouts file numbers them. Negative ones count from the end."""

    @property
    def cause(self) -> str:
        """`detail` without its count."""
        return self.detail if self.n_samples is None else self.detail.partition("; ")[2]


class GatedFamily(Record):
    """A family's candidates on one model."""

    family: Family
    model: str = ""
    quantisation: str = ""
    depth: int = 0
    gated: bool = True
    """False under `--no-gate`, where every item that can be read is kept."""
    frozen: str = ""
    """The hash of the frozen decisions that these were taken from. Empty if the run gated."""
    key: str = ""
    """A hash of everything that the decisions depend on."""
    layers: tuple[int, ...] = ()
    """The layers that were planned for it."""
    split: Split | None = None
    """Set where the candidates are of that split alone."""
    bank_version: str = ""
    """Release 0.1.0 recorded none."""
    limit: int | None = None
    choice: RungChoice | None = None
    """Set where the quick tier had rungs to choose from."""
    decisions: tuple[Decision, ...] = ()

    @property
    def kept(self) -> tuple[Decision, ...]:
        return tuple(decision for decision in self.decisions if decision.kept)

    @property
    def tried(self) -> tuple[Decision, ...]:
        return tuple(decision for decision in self.decisions if decision.reason != "not_tried")

    @property
    def counts(self) -> GateCounts:
        scored = [decision for decision in self.tried if not decision.item.control]
        tried = Counter(decision.item.rung for decision in scored)
        passed = Counter(d.item.rung for d in scored if d.kept or d.reason == "unused")
        dropped = Counter(str(d.reason) for d in scored if not d.kept and d.reason != "unused")
        injections = (decision.item.injection for decision in scored)
        used = next((each for each in injections if each and each.dose), None)
        return GateCounts(
            candidates=sum(not decision.item.control for decision in self.decisions),
            tried=tried.total(),
            passed=passed.total(),
            kept=sum(decision.kept for decision in scored),
            dropped=dict(dropped.most_common()),
            by_rung=tuple(
                RungCount(rung=n, tried=tried[n], passed=passed[n]) for n in sorted(tried)
            ),
            frozen=self.frozen,
            split=self.split,
            limit=self.limit,
            choice=self.choice,
            injection=InjectionChoice(layer=used.layer, dose=used.dose) if used else None,
        )


class RunInfo(Record):
    """`run.json`."""

    format: int = RUN_FORMAT
    command: str = ""
    """A `wsb` line that repeats the run."""
    settings: dict[str, Any] = {}
    model: str = ""
    revision: str | None = None
    model_hash: str = ""
    """Of the weights, config, dtype and template. The keys inside the folder are made from it."""
    fingerprint: str = ""
    """The model's whole identity, tokenizer and adapters included. Early runs have none."""
    portable_hash: str = ""
    """Of the weights and the tokenizer, alike in any dtype. Early runs have none."""
    depth: int = 0
    device: str = ""
    dtype: str = ""
    quantisation: str = ""
    seed: int = 0
    bank_hash: str = ""
    families: tuple[str, ...] = ()
    floors: tuple[str, ...] = (*FIRST_FLOORS, "vector_lookup")
    """Those that existed when the folder was made. One that is added later never applies to it.

    An early folder gets the cheat along with introspection, the only family that it applies to.
    """
    readers: dict[str, dict[str, str]] = {}
    """By the name of its folder: the checkpoint, estimator and the like."""
    reader_options: dict[str, dict[str, str]] = {}
    """Each reader's `--opt`. An option of a built-in reader's fit shows nowhere else."""
    reader_states: dict[str, str] = {}
    """For a user's reader whose entry in `readers` is too early to say what state it held."""
    reference: dict[str, str] = {}
    """The J-lens that precision and recall are measured against."""
    coverage: dict[str, dict[str, float]] = {}
    """For a reader with a fixed vocabulary, by family: the share of golds that it could write."""
    item_coverage: dict[str, dict[str, float]] = {}
    """The same for items: the share whose golds it could write as far as the rule demands."""
    versions: dict[str, str] = {}
    seconds: dict[str, float] = {}
    """By stage, for the latest invocation."""

    def settings_of(self, reader: str) -> dict[str, str]:
        """As its results record them."""
        options = self.reader_options.get(reader, {})
        return self.readers[reader] | {f"opt.{key}": value for key, value in options.items()}

    def coverage_of(self, reader: str, family: str) -> float | None:
        """Of items. Early runs have only that of golds, which is the same where each has one."""
        of_golds = self.coverage.get(reader, {}).get(family)
        return self.item_coverage.get(reader, {}).get(family, of_golds)


class Stamp(Record):
    """Lies beside a readouts file, and says what it was made from."""

    format: int = RUN_FORMAT
    key: str
    layers: tuple[int, ...] = ()
    positions: dict[str, tuple[int, ...]] = {}
    content: str = ""
    """A hash of the file as it was written, which shows if it has been cut or changed since."""
