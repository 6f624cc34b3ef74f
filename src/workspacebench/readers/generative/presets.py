"""What the CPU presets change in the published recipes. `recipes.py` says what each option means.

`cpu` takes minutes. `cpu-long` is sized for about two hours of two cores at 360M parameters.
"""

from typing import Any

Options = dict[str, Any]
Presets = dict[str, Options]

_CPU: Options = {
    "passages": 384,
    "tokens": 128,
    # The vector comes last and near its own size, so the untrained model already reads it a
    # little. A chat template's own tokens would be most of the work.
    "prompt": "\n{marker}",
    "chat": False,
    "injection": "scaled",
    "injection_scale": 2,
    "tag": "",
    "max_tokens": 32,
    "rank": 16,
    "lora_alpha": 32,
    "rslora": False,
    "part": 64,
    "held_out": 384,
    "reconstructor_batch": 64,
    "reconstructor_rate": 3e-4,
    "reconstructor_head_rate": 3e-5,
    "sft_batch": 32,
    "rl_steps": 50,
    "rl_prompts": 8,
    "rl_samples": 4,
    "rl_rate": 3e-4,
}
_ORACLE_CPU = _CPU | {
    "dashes": False,
    "span": 3,
    "head_rows": 16384,
    "reconstructor_prompt": "{layer} {text}",
    "reconstructor_depth": 0.2,
    "reconstructor_pools": True,
    "reconstructor_steps": 50,
    "whitener_passages": 384,
    "inverter_prompt": "",
    "inverter_steps": 120,
    "inverter_batch": 64,
    "inverter_rate": 1e-3,
    "inverter_true_share": 0.5,
    "distil_rows": 256,
    "distil_samples": 8,
    "bullets": 2,
    "sft_steps": 24,
    "sft_rate": 1e-3,
    "rl_tokens": 9,
}
_NLA_CPU = _CPU | {
    "prompt": "\n{marker}:",
    "injection_scale": 1,
    "passages": 256,
    "first_position": 12,
    "verbalizer_share": 0.5,
    "explain_rows": 168,
    "explain_prompt": (
        "Give each text's subject in one word.\n\n"
        "Text: Most people who take up fencing begin with the foil\nSubject: fencing\n\n"
        "Text: A short guide to pottery, from the wheel to\nSubject: pottery\n\nText: {text}"
    ),
    "explain_lead": "Subject:",
    "explain_tokens": 2,
    "explain_reuse": 128,
    "explain_quote": 1,
    "head_rows": 2048,
    "reconstructor_prompt": "On {text}",
    "reconstructor_steps": 12,
    "sft_steps": 70,
    "sft_rate": 2e-3,
    "rl_tokens": 7,
    "rl_reconstructor_rate": 1e-4,
}

_CPU_LONG: Options = {
    "passages": 2048,
    "tokens": 96,
    # As in `selfie`: with the vector at every block, and lines to copy, a model soon learns to
    # repeat a phrase that it was never taught.
    "prompt": " tulip = tulip\n Hedy Lamarr = Hedy Lamarr\n{marker} =",
    "injection": "blocks",
    "injection_scale": 0.15,
    "temperature": 0,
    "rl_rate": 5e-5,
}
_ORACLE_CPU_LONG: Options = {
    "temperature": 0.8,  # a greedy list repeats its first phrases
    "spans": "around",
    "span": 7,
    "head_rows": 32768,
    "reconstructor_steps": 400,
    "inverter_steps": 3600,
    "inverter_batch": 32,
    "inverter_rate": 5e-4,
    "inverter_true_share": 1,
    "distil_rows": 8192,
    "distil_samples": 12,
    "distil_gain": 0,
    "bullets": 4,
    "sft_steps": 512,
    "sft_batch": 16,
    "sft_rate": 3e-4,
    "rl_steps": 100,
    "rl_tokens": 32,
}
_NLA_CPU_LONG: Options = {
    "verbalizer_share": 0.65,
    "reconstructor_share": 0.25,
    # Shown a whole passage, a small model gives back the topic of its opening, which is one of 47.
    "explain_window": 20,
    "explain_rows": 10752,
    "explain_tokens": 4,
    "explain_reuse": 12,
    # The reconstructor starts from the state at its last token, so that token is the text's own.
    "explain_frame": (
        ' It has read "{last}", and expects "{next}".'
        " The text is about {explanation}, and ends: ...{quote}"
    ),
    "explain_quote": 2,
    "reconstructor_prompt": "{text}",
    "max_tokens": 56,
    "head_rows": 10240,
    "reconstructor_steps": 60,
    "reconstructor_batch": 32,
    "sft_steps": 1800,
    "sft_batch": 16,
    "sft_rate": 5e-4,
    "rl_steps": 80,
    "rl_tokens": 56,
    "rl_contrast": 0.5,
}

ORACLE: Presets = {"cpu": _ORACLE_CPU, "cpu-long": _ORACLE_CPU | _CPU_LONG | _ORACLE_CPU_LONG}
NLA: Presets = {"cpu": _NLA_CPU, "cpu-long": _NLA_CPU | _CPU_LONG | _NLA_CPU_LONG}
