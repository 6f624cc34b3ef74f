"""The options of the generative readers, and the recipes of the NLA and the Oracle Lens.

The fields' defaults are the `published` preset, and `presets.py` holds what the others change.

`published` follows EasyNLA, and the Oracle Lens that the published benchmark used. It departs from
them in these ways:

- The prompts are ours, as are the amount of text and any batch size or step count that they omit.
- The Oracle's reconstructor predicts in whitened space.
- Distillation samples phrases of 32 tokens, not 100.

At 27B it costs about 5e20 FLOPs for the Oracle Lens, mostly in the inverter, and 7e19 for the NLA,
mostly in RL. That counts 2 FLOPs a parameter for each token read, and 4 for each token trained on.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from workspacebench.readers.base import ReaderOptions, ReaderSettings, parse_options
from workspacebench.readers.generative import presets
from workspacebench.readers.generative.cards import (
    Count,
    Injection,
    Scale,
    Temperature,
    TopP,
    Whole,
)
from workspacebench.readers.generative.pursuit import MOST_ATOMS
from workspacebench.store.files import read_text
from workspacebench.subject.model import Subject

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
_IN_THE_CARD = {"prompt", "chat", "prefill", "marker", "injection", "injection_scale", "tag"}
_IN_THE_CARD |= {"temperature", "top_p", "top_k", "max_tokens"}
_LEAST_HELD_OUT = 16
_SINCE_FIRST_RELEASE = {"spans", "explain_window", "explain_frame", "rl_contrast"}


class ReadingOptions(ReaderOptions):
    """A fit writes these into its card, and a reader's options override the card."""

    prompt: str = ""
    prompt_file: Path | None = None
    chat: bool = True
    prefill: str = ""
    marker: str = ""
    injection: Injection = "unit"
    injection_scale: Scale = 16000.0
    tag: str = ""
    temperature: Temperature = 1.0
    top_p: TopP = 0.95
    top_k: Whole = 64
    max_tokens: Count = 256
    samples: Count = 1
    adapter: str = ""
    """Which of a published checkpoint's adapters, by its folder's name."""
    layer: Whole | None = None
    """For a checkpoint that does not say which layer it reads."""
    device: str = ""
    """For a verbalizer that is a separate model. By default, the subject's."""

    @classmethod
    def of(cls, subject: Subject, settings: ReaderSettings, reader: str) -> Self:
        given = parse_options(cls, settings, reader)
        if given.prompt_file is None:
            return given
        return given.model_copy(update={"prompt": read_text(given.prompt_file).removesuffix("\n")})

    def as_key(self) -> dict[str, Any]:
        """For saved work. A later option counts only if it is set, so that older work is kept."""
        unset = _SINCE_FIRST_RELEASE - self.model_dump(exclude_defaults=True).keys()
        return self.model_dump(mode="json", exclude=unset)

    def for_card(self, given: ReaderSettings | None = None) -> dict[str, Any]:
        """The options that a checkpoint's card holds. With `given`, only those that it sets."""
        names = {name.removesuffix("_file") for name in given.options} if given else _IN_THE_CARD
        return self.model_dump(include=_IN_THE_CARD & names)


class Recipe(ReadingOptions):
    PRESETS: ClassVar[presets.Presets]

    preset: Literal["cpu", "cpu-long", "published"] | None = None
    """By default `published` on CUDA, and `cpu` elsewhere."""
    size: Scale = 1.0
    """Multiplies the preset's passages, rows and steps."""

    passages: Annotated[int, Field(ge=2)] = 65536
    tokens: Annotated[int, Field(ge=8)] = 256
    first_position: Count = 4
    held_out: Annotated[int, Field(ge=2)] = 2048
    """How many activations each stage is measured on."""
    rank: Count = 16
    lora_alpha: Scale = 32.0
    rslora: bool = False
    part: Count = 8
    """The micro-batch size: sequences in one backward pass. Gradients accumulate over a batch."""

    head_rows: Whole = 0
    """Examples from which ridge regression starts the reconstructor's head."""
    reconstructor_prompt: str = "{text}"
    reconstructor_depth: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the subject's blocks, up to the usual last one, that the reconstructor runs."""
    reconstructor_pools: bool = False
    """The head takes the mean state over the text, and not the last token's."""
    reconstructor_steps: Count = 1000
    reconstructor_batch: Count = 256
    reconstructor_rate: Scale = 1e-4
    reconstructor_head_rate: Scale = 1e-4
    sft_steps: Count = 1000
    sft_batch: Count = 256
    sft_rate: Scale = 1e-4
    rl_steps: Count = 600
    rl_prompts: Count = 14
    rl_samples: Annotated[int, Field(ge=2)] = 64
    rl_rate: Scale = 5e-5
    rl_kl: Weight = 0.02
    rl_tokens: Count = 128

    @classmethod
    def of(
        cls, subject: Subject, settings: ReaderSettings, reader: str, text: float = math.inf
    ) -> Self:
        """The preset, scaled by `size`, and then overridden by the options that were given.

        `text` is the corpus's length in tokens. If that is less than the preset is made for, its
        steps and rows shrink in proportion.
        """
        given = parse_options(cls, settings, reader)
        preset = given.preset or ("published" if subject.device.type == "cuda" else "cpu")
        values = cls(preset=preset).model_dump() | cls.PRESETS.get(preset, {})
        size = min(given.size, text / (values["passages"] * values["tokens"]))
        for name, value in values.items():
            if name.endswith(("_steps", "_rows", "_passages")) and value:
                values[name] = max(2, round(value * size))
        values["passages"] = max(2, round(values["passages"] * given.size))
        values["held_out"] = max(_LEAST_HELD_OUT, round(values["held_out"] * min(1, size)))
        return super().of(
            subject, replace(settings, options={**values, **settings.options}), reader
        )

    def starting_with(self, *prefixes: str) -> dict[str, Any]:
        """The options whose names start with one of `prefixes`."""
        return {k: v for k, v in self.as_key().items() if k.startswith(prefixes)}


class OracleRecipe(Recipe):
    PRESETS: ClassVar[presets.Presets] = presets.ORACLE

    prompt: str = (
        "Here is a language model's state after layer {layer}: [{marker}]\n"
        "List a few short phrases that together say what it holds. Start each line with a dash."
    )
    span: Count = 32
    """The most tokens in a phrase."""
    spans: Literal["after", "around"] = "after"
    """`after` pairs an activation with a random number of the tokens that follow it. `around` pairs
    it with the last phrase that was read, or with the next one."""
    bullets: Annotated[int, Field(ge=1, le=MOST_ATOMS)] = 4
    dashes: bool = True
    """Each phrase's line begins with a dash."""
    whitener_passages: Count = 2048
    reconstructor_prompt: str = "Layer {layer}: {text}"
    reconstructor_steps: Count = 27800
    reconstructor_batch: Count = 576
    inverter_prompt: str = (
        "Here is a language model's state after layer {layer}: [{marker}]\n"
        "Write the words that came next."
    )
    """If empty, the reader's own."""
    inverter_steps: Count = 79000
    inverter_batch: Count = 768
    inverter_rate: Scale = 3e-4
    inverter_true_share: Share = 0.0
    """How often the inverter is given the true activation in place of the reconstruction."""
    distil_rows: Count = 24000
    distil_samples: Count = 64
    distil_gain: Weight = 0.005
    sft_steps: Count = 375
    sft_batch: Count = 64


class NlaRecipe(Recipe):
    PRESETS: ClassVar[presets.Presets] = presets.NLA

    prompt: str = (
        "Here is a language model's state partway through a text: [{marker}]\n"
        "Say what the model has in mind at that point. Answer inside <explanation> tags."
    )
    injection: Injection = "add"
    tag: str = "explanation"
    first_position: Count = 50
    rank: Count = 128
    lora_alpha: Scale = 16.0
    rslora: bool = True
    verbalizer_share: Share = 0.25
    reconstructor_share: Share = 0.25
    """Of the passages. The rest are for RL."""

    explain_model: str = "self"
    """The local model that writes the first explanations."""
    explain_judge: str = ""
    """A hosted model in its place, as `--judge` names one."""
    judge_url: str | None = None
    max_spend: Weight | None = None
    """In US dollars, for each run of each process."""
    explain_rows: Count = 512000
    explain_prompt: str = (
        "A language model has read the text below, which breaks off. In two or three short"
        " sentences, say what it is keeping in mind: the kind of text and its subject, the last"
        " few words, and what should follow.\n\n{text}"
    )
    explain_window: Whole = 0
    """How many of the text's last tokens the explainer is shown. With 0, all of them."""
    explain_lead: str = ""
    """The words that open a local model's reply."""
    explain_tokens: Count = 128
    explain_reuse: Count = 1
    """How many consecutive positions share one explanation."""
    explain_quote: Whole = 0
    """How many of the text's last tokens are quoted after the explanation."""
    explain_frame: str = ""
    """Sentences that hold the {explanation}, that {quote}, and the {last} and {next} phrases."""
    reconstructor_prompt: str = "Notes on a text: {text}\nThe reader's state:"
    reconstructor_rate: Scale = 2e-5
    reconstructor_head_rate: Scale = 2e-5
    rl_steps: Count = 400
    rl_prompts: Count = 256
    rl_samples: Annotated[int, Field(ge=2)] = 8
    rl_rate: Scale = 1e-4
    rl_reconstructor_rate: Scale = 8e-5
    rl_kl: Weight = 0.01
    rl_tokens: Count = 256
    rl_contrast: Share = 0.0
    """The share of the reward that is for telling the activation from others."""
    rl_free_tokens: Whole = 192
    rl_length_penalty: Weight = 0.01
    """For each token past `rl_free_tokens`."""
