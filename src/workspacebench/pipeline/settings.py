"""Each setting is declared once, here. That gives its flag, its help and its place in run.json."""

import re
import shlex
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from workspacebench.core.errors import InputError
from workspacebench.core.family import Split
from workspacebench.core.seeds import digest

if TYPE_CHECKING:
    from workspacebench.chat.hosted.model import Hosting
    from workspacebench.judges.opening import Judges
    from workspacebench.subject.model import Subject

FULL_ITEMS = 40
"""The full tier turns to easier rungs until a family has so many."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which items are read."""

    families: tuple[str, ...] = ()
    """Names, groups, `single-token`, or the path of your own family's .toml. By default, all."""
    bank: Path | None = None
    """In place of our items: a file or folder in the published layouts, or a run folder, for
    exactly the items that it kept."""
    split: Split | None = None
    """Tune a reader on `dev`, a third of the items, and publish `test`. By default, both."""
    tier: Literal["quick", "full"] = "full"
    """`quick` finds the model's rung, then gates until 24 items pass or 80 were tried."""
    limit: int | None = None
    """Keep at most this many items a family."""
    rung: int | None = None
    """Use this rung alone. 3 is the standard one, and 1 the easiest."""
    gate: bool = True
    """Keep only items that this model can do. --no-gate scores them as they stand."""
    gate_preset: Literal["strict", "release"] = "strict"
    """`strict` is 9 of 10 samples at temperature 0.8. `release` has the published thresholds."""
    regate: bool = False
    """Gate afresh, even if frozen gate decisions are shipped for this model."""
    layers: tuple[int, ...] = ()
    """The blocks to read, from 0. By default each family's own, scaled to the model's depth."""
    seed: int = 0
    """For all sampling. The same seed gives the same scores."""

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise InputError(f"--limit must be 1 or more, not {self.limit}")
        if self.regate and not self.gate:
            raise InputError("--regate gates afresh, and --no-gate does not gate; give only one")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""
    dtype: str = "auto"
    """float32, bfloat16 or float16. By default, bfloat16 only where the hardware has it."""
    revision: str | None = None
    """The model's commit, branch or tag on the Hub. By default, main."""

    def check_suits_loaded(self) -> None:
        if self.revision:
            raise InputError("`revision` goes with a model's name, and this one is already loaded")

    def load_without_weights(self, model: str, must_fit: bool = True) -> "Subject":
        """The model's shapes and tokenizer, for checks and forecasts."""
        from workspacebench.subject import loading

        device = loading.choose_device(self.device)
        dtype = loading.choose_dtype(self.dtype, device)
        return loading.load_without_weights(
            model, dtype, self.revision, device if must_fit else None
        )

    def load(self, model: str) -> "Subject":
        from workspacebench.subject import loading

        return loading.load_subject(model, self.device, self.dtype, self.revision)


@dataclass(frozen=True, kw_only=True)
class Fitting:
    corpus: Path | None = None
    """Text to fit readers on (.txt or .jsonl). By default, the model's own samples."""
    minutes: float | None = None
    """The most time that a reader's fit may take, making its data included."""
    opt: tuple[str, ...] = ()
    """An option of a reader, or of your reader's constructor, as READER.KEY=VALUE. READER is its
    label, if it has one; leave it out to set every reader's. Repeat the flag for more."""

    @property
    def options(self) -> dict[str, str]:
        return _pairs(self.opt, "--opt")


@dataclass(frozen=True, kw_only=True)
class Judging:
    judge: str = "local"
    """match, local, hf/NAME for a chat model on this machine, published, or openrouter/NAME,
    anthropic/NAME, gemini/NAME, openai/NAME."""
    judge_url: str | None = None
    """An OpenAI-compatible server, for openai/NAME."""
    judge_price: tuple[float, float] | None = None
    """Dollars for a million input and output tokens, where the price is not known."""
    local_model: tuple[str, ...] = ()
    """Another model for the local judge, as ROLE=NAME: entailment, embedding or summarizer."""
    max_spend: float | None = None
    """Stop, with the work saved, before the judge costs more dollars than this."""
    concurrency: int = 16
    """Calls to a hosted judge at one time."""
    rpm: float = 240
    """Calls to a hosted judge in a minute."""
    floors: bool = True
    """Score the floors beside each reader."""

    def hosting(self) -> "Hosting":
        """Where a hosted writer or auditor is, and its limits. They take the judge's flags."""
        from workspacebench.chat.hosted.model import Hosting

        return Hosting(
            url=self.judge_url,
            concurrency=self.concurrency,
            rpm=self.rpm,
            max_spend=self.max_spend,
            price=self.judge_price,
        )

    def judges(self, device: str = "auto", dry_run: bool = False) -> "Judges":
        from workspacebench.judges.opening import Judges, JudgeSettings

        settings = JudgeSettings(
            name=self.judge,
            url=self.judge_url,
            concurrency=self.concurrency,
            rpm=self.rpm,
            max_spend=self.max_spend,
            dry_run=dry_run,
            models=_pairs(self.local_model, "--local-model"),
            device=device,
            price=self.judge_price,
        )
        return Judges(settings)


def _pairs(given: tuple[str, ...], flag: str) -> dict[str, str]:
    for pair in given:
        if "=" not in pair:
            raise InputError(f"{flag} takes KEY=VALUE, not {pair!r}")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in given)}


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    selection: Selection = Selection()
    hardware: Hardware = Hardware()
    fitting: Fitting = Fitting()
    judging: Judging = Judging()
    steer: bool = False
    activations: Path | None = None

    def parts(self) -> tuple[Selection, Hardware, Fitting, Judging]:
        return self.selection, self.hardware, self.fitting, self.judging

    def saved(self) -> dict[str, Any]:
        """The settings for run.json. A server's address may hold a secret, so it is left out."""
        flat = {name: value for part in self.parts() for name, value in asdict(part).items()}
        flat |= {"steer": self.steer, "judge_url": "URL" if self.judging.judge_url else None}
        flat["activations"] = self.activations
        return {name: str(v) if isinstance(v, Path) else v for name, v in flat.items()}

    def pinned(self, revision: str | None, dtype: str) -> "RunSettings":
        """With the commit and the dtype that were loaded, which the defaults leave open."""
        return replace(self, hardware=replace(self.hardware, revision=revision, dtype=dtype))

    def command(self, model: str, readers: tuple[str, ...]) -> str:
        """The `wsb run` line for these settings, without the flags that are at their defaults."""
        words = ["wsb", "run", "--model", model, "--reader", ",".join(readers)]
        defaults = RunSettings().saved()
        for name, value in self.saved().items():
            flag = "--" + name.replace("_", "-")
            if value == defaults[name]:
                continue
            if isinstance(value, bool):
                words.append(flag if value else f"--no-{flag[2:]}")
            elif name in ("opt", "local_model"):
                words += [word for pair in value for word in (flag, pair)]
            elif name == "judge_price":
                words += [flag, *map(str, value)]
            elif isinstance(value, tuple):
                words += [flag, ",".join(map(str, value))]
            else:
                words += [flag, str(value)]
        return shlex.join(words)

    def default_folder(self, model: str) -> Path:
        """The folder for a run with no --out. Settings that select other items give another one."""
        chosen = {f.name: str(getattr(self.selection, f.name)) for f in fields(self.selection)}
        del chosen["families"]
        for name in ("split", "regate"):
            if not getattr(self.selection, name):  # the name is then as release 0.1.0 chose it
                del chosen[name]
        stem = re.sub(r"[^\w.-]+", "-", Path(model).name) or "model"
        if self.hardware.revision:
            chosen["revision"] = self.hardware.revision
        if self.activations:
            chosen["activations"] = str(self.activations)
        tag = digest(model, chosen, self.hardware.dtype)[:6]
        return Path("runs") / f"{stem}-{self.selection.tier}-{tag}"
