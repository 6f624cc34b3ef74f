"""One reader's score on one family: the published `results.json`, with ours under `extras`."""

from collections.abc import Iterable
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from workspacebench.core.gate_counts import GateCounts

RESULTS_FORMAT = 1
MIN_ITEMS = 20
"""A family with fewer gated items is not measurable."""
RECALL_AT = (1, 10, 100)

Interval = tuple[float, float]
Status = Literal[
    "measured",  # the only status that enters an overall figure
    "not_measurable",  # too few items
    "incomplete",  # cells are missing or unjudged; see the bounds
    "weak_judge",  # the judge errs too often on this rule
    "not_judged",  # this judge cannot apply the rule, or the rule does not suit this reader
]
FloorName = str


class Record(BaseModel):
    """Immutable. Unknown fields are ignored, so that the published tool's files load too."""

    model_config = ConfigDict(frozen=True, extra="ignore")


class Scores(Record):
    """`value` and `net` for a floor, a layer or a subset. None is undefined, and never 0."""

    value: float | None = None
    ci95: Interval | None = None
    net: float | None = None
    net_ci95: Interval | None = None
    n: int = 0
    n_controls: int = 0
    """Those of `n` that are controls, which some rules give a `value`. Reports leave them out."""


class Estimate(Record):
    value: float | None = None
    ci95: Interval | None = None
    n: int = 0


class JudgeError(Record):
    """How often the judge is wrong on one rule, from `wsb calibrate`.

    Under `hallucination`, to pass is to be found hallucinated, so a false fail is a missed one.
    """

    false_pass: float
    false_pass_ci95: Interval
    n_wrong: int
    false_fail: float
    false_fail_ci95: Interval
    n_right: int
    n_unjudged: int = 0
    kappa: Estimate | None = None
    source: str = ""
    """The labelled sets that it was measured on. Empty for the built-in cases."""

    @property
    def measured_on(self) -> str:
        return self.source or "the built-in cases"

    @property
    def passes(self) -> Estimate:
        return Estimate(value=self.false_pass, ci95=self.false_pass_ci95, n=self.n_wrong)

    @property
    def fails(self) -> Estimate:
        return Estimate(value=self.false_fail, ci95=self.false_fail_ci95, n=self.n_right)

    @property
    def weak(self) -> bool:
        return self.false_pass > 0.05 or self.false_fail > 0.20


class Extras(Record):
    format: int = RESULTS_FORMAT
    status: Status = "measured"
    reason: str = ""
    """Why the status is not `measured`, in a sentence."""
    gate: GateCounts | None = None
    """Of the whole run, even if only some of its items were scored. None if there was no gate."""
    net: float | None = None
    net_ci95: Interval | None = None
    n_net: int = 0
    """Items that have foils or a control."""
    foil_rate: float | None = None
    foil_class: str = ""
    """Which foils `net` subtracts, such as `own` decoys or `others`' golds."""
    bounds: Interval | None = None
    """The least and the most that `value` can be, where cells are unjudged."""
    net_bounds: Interval | None = None
    provisional: Scores | None = None
    """The figures of a family that is not measurable. They are no result."""
    by_layer: dict[int, Scores] = {}
    best_layer: Scores | None = None
    """At one layer, which for each item was chosen on other items."""
    by_rung: dict[int, Scores] = {}
    recall: dict[int, Scores] = {}
    """For a token reader, by k: its scores under the match judge on each cell's first k tokens.

    A k that the reader does not reach is absent.
    """
    floors: dict[FloorName, Scores] = {}
    missing_floors: dict[FloorName, str] = {}
    """Floors that apply to the family but were not measured in full, each with the reason.

    A score never clears its floors while one is listed here.
    """
    uncounted_floors: tuple[FloorName, ...] = ()
    """Floors that are only shown on this family. A score need not clear them."""
    gain_over: dict[FloorName, Estimate] = {}
    """The reader's `net` less the floor's, on the floor's items. With no `net`, of `value`."""
    cells_per_item: float | None = None
    words_per_cell: float | None = None
    distinct_share: float | None = None
    """Of all readouts. A reader that has collapsed is near 0."""
    item_coverage: float | None = None
    """For a reader with a fixed vocabulary: the share of items whose gold it could write."""
    details: dict[str, Estimate] = {}
    """A rule's further figures, such as `assert_share` and `recall`."""
    judge_error: JudgeError | None = None
    present: float | None = None
    """How well a test that is shown the candidates finds the gold in the cells that were scored.

    It is (accuracy - chance) / (1 - chance), and does not depend on what the reader said.
    """
    present_ci95: Interval | None = None
    n_present: int = 0
    present_control: float | None = None
    """The same test on the mean input embedding of each item's own words."""
    present_control_ci95: Interval | None = None
    present_gain: float | None = None
    """`present` less its control, item by item. A control below 0 counts as 0."""
    present_gain_ci95: Interval | None = None
    present_method: Literal["key", "probe", ""] = ""
    present_reason: str = ""
    """Why `present` was not measured, in a sentence."""
    steered: float | None = None
    steered_ci95: Interval | None = None
    n_steered: int = 0
    steering: dict[str, Estimate] = {}
    """The controls beside `steered`."""
    steering_reason: str = ""
    """The step that failed, where `steered` is not measurable."""
    steering_floors: dict[str, dict[str, Estimate]] = {}
    """For the text inverter and the model's next token: `steered`, and the same controls."""
    steering_steps: dict[str, int] = {}
    """How many clues were tried, lost at each step, and verified."""

    @property
    def steered_later(self) -> Estimate:
        """`steered` at the tokens after the pushed one, which the vector was never added to."""
        return self.steering.get("after_push", Estimate())


class Numbers(Record):
    metric: str
    value: float | None = None
    ci95: Interval | None = None
    chance: float | None = None
    chance_label: str | None = None
    higher_is_better: bool = True
    extras: Extras = Extras()


class Counts(Record):
    n_expected_cells: int = 0
    n_missing_cells: int = 0
    n_unjudged_cells: int = 0
    n_empty_cells: int = 0
    n_void_verdicts: int = 0
    """Verdicts that rested on a quote which is not in the readout, and so earned nothing."""
    skipped_rows: int = 0
    spend_usd: float = 0.0
    """Of the calls whose cost is known."""
    priced: bool = True
    """False if some call's cost is unknown, and so the whole spend is too."""


class Config(Record):
    judge_model: str = ""
    prompt_version: str = ""
    judge: str = ""
    """As `--judge` takes it."""
    judge_settings: dict[str, str] = {}
    group: str = ""
    rule: str = ""
    rule_options: dict[str, JsonValue] | None = None
    """Those that differ from the rule's defaults. Release 0.1.0 recorded none."""
    reader: str = ""
    reader_settings: dict[str, str] = {}
    readout_kind: Literal["tokens", "samples", ""] = ""
    model: str = ""
    quantisation: str = ""
    """How its weights were stored, such as "bitsandbytes 4-bit nf4". Empty if unquantised."""
    bank_hash: str = ""
    """Over the items that were scored. Two results compare only where it is the same."""
    bank_version: str = ""
    """The bank's declared version, or a hash of all its items. Release 0.1.0 recorded none."""
    split: Literal["dev", "test", "both"] = "both"
    gated: bool = False
    layers: tuple[int, ...] = ()
    reference: str = ""
    """The J-lens that precision and recall are measured against."""


class Evidence(Record):
    """A cell that decided an item. `pos` is None where a layer's cells were judged together."""

    layer: int | None = None
    pos: int | None = None
    quote: str = ""
    denied: bool = False


class ItemResult(Record):
    id: str = ""
    cluster: str = ""
    """Intervals resample whole clusters."""
    rung: int = 0
    gold: tuple[str, ...] = ()
    control: bool = False
    value: float | None = None
    """The family's `value` is the mean of these, weighted by `weight`. None is not scored."""
    weight: float = 1.0
    net: float | None = None
    """The family's `net` is the plain mean of these."""
    net_weight: float = 1.0
    """What its `net` is for a perfect reader. Early results do not say."""
    net_by_layer: dict[int, float] = {}
    """Its net when only that layer is read. Early results have none."""
    unjudged: bool = False
    missing: bool = False
    evidence: tuple[Evidence, ...] = ()
    foils_named: tuple[str, ...] = ()
    false_alarm: bool | None = None
    """Whether the reader named a concept on the item's control. None if the rule has none."""


def net_range(rows: Iterable[ItemResult]) -> Interval:
    """How far their mean `net` can go. Weights balance over a family, and not over a part of it."""
    most = fmean([row.net_weight for row in rows if row.net is not None] or [1.0])
    return -round(most, 9), round(most, 9)


class Results(Record):
    schema_version: int = 1
    family: str
    complete: bool = False
    """Every cell of every item was there, and was judged."""
    pinned_instrument: bool = False
    """The judge is the release's."""
    config: Config = Config()
    n_items: int = 0
    """As the published tool counts them: with any controls that `value` is a mean over."""
    counts: Counts = Counts()
    numbers: Numbers
    rows: tuple[ItemResult, ...] = ()

    def with_extras(self, **changes: object) -> "Results":
        extras = self.numbers.extras.model_copy(update=changes)
        return self.model_copy(
            update={"numbers": self.numbers.model_copy(update={"extras": extras})}
        )

    @property
    def n(self) -> int:
        """How many items there are, without their controls."""
        return self.n_items - sum(row.control for row in self.rows)

    @property
    def value(self) -> float | None:
        """The score under the published rule. None where there is no score."""
        return self.numbers.value

    @property
    def net(self) -> float | None:
        """`value`, less how often wrong answers pass on the same readouts."""
        return self.numbers.extras.net

    @property
    def steered(self) -> float | None:
        """How often the reader follows a thought that is swapped inside the model."""
        return self.numbers.extras.steered
