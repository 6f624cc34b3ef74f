"""The ways to write an argument, turned into one: `--flag value`, repeated for a list."""

import re
from collections.abc import Iterator, Sequence

_PAIR = re.compile(r"(--)?([a-z][a-z_-]*)=(.*)", re.DOTALL)
_LISTS = ("--families", "--reader", "--layers", "--items", "--rules")
_TAKE_PAIRS = ("--opt", "--local-model", "--text")
_SWITCHES = ("allow-missing", "dry-run", "json", "gate", "steer", "floors", "overwrite", "chat")
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
# The published tool's names for things.
_METHODS = {"logit_lens": "logit", "olens": "oracle"}
_FLAGS = {"method": "reader", "judge-model": "judge"}
_READ_KEYS = ("model", "reader", "method", "layers", "text", "chat", "json", "device", "dtype")


def normalized(arguments: Sequence[str]) -> list[str]:
    """Takes `a,b` for a list, and the published tool's `key=value`."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    words, spread = list(_flagged(arguments[:cut])), []
    for before, word in zip(["", *words], words, strict=False):
        values = [value.strip() for value in word.split(",") if value.strip()]
        if before in _LISTS and values and not word.startswith("--"):
            values = [_METHODS.get(value, value) for value in dict.fromkeys(values)]
            spread += [each for value in values for each in (before, value)][1:]
        else:
            spread.append(word)
    return [*spread, *arguments[cut:]]


def _flagged(arguments: Sequence[str]) -> Iterator[str]:
    command = arguments[0] if arguments else ""
    for before, word in zip(["", *arguments], arguments, strict=False):
        pair = _PAIR.fullmatch(word)
        if word == "--family" and command != "judge":
            yield "--families"
        elif not pair or before in _TAKE_PAIRS or (command == "read" and _is_prompt(pair)):
            yield word
        else:
            yield from _flag(command, pair[2].replace("_", "-"), pair[3])


def _is_prompt(pair: re.Match[str]) -> bool:
    return not pair[1] and pair[2] not in _READ_KEYS


def _flag(command: str, key: str, value: str) -> list[str]:
    if key in _SWITCHES and value.lower() in _TRUTHS:
        return [f"--{key}" if _TRUTHS[value.lower()] else f"--no-{key}"]
    if key == "dir" and command == "report":
        return [value]
    if key == "judge-model":  # an OpenRouter name, unless it is one of Anthropic's own
        value = f"{'anthropic' if value.startswith('claude') else 'openrouter'}/{value}"
    key = "families" if key == "family" and command != "judge" else _FLAGS.get(key, key)
    return [f"--{key}={value}"] if value.startswith("-") else [f"--{key}", value]
