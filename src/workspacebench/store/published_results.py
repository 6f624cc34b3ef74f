"""A `results.json` of the published tool, whose rows and extras differ by family."""

import math
from typing import Any

from workspacebench.core.results import MIN_ITEMS


def as_ours(data: Any) -> Any:
    """The fields that both tools mean alike. Our own files, and malformed ones, pass unchanged."""
    numbers = data.get("numbers") if isinstance(data, dict) else None
    if not isinstance(numbers, dict) or "format" in _known(numbers.get("extras")):
        return data
    config, counts, numbers = (
        _known(data.get("config")),
        _known(data.get("counts")),
        _known(numbers),
    )
    extras: dict[str, Any] = {}
    if isinstance(data.get("n_items"), int) and data["n_items"] < MIN_ITEMS:
        extras = {"status": "not_measurable", "reason": f"it has fewer than {MIN_ITEMS} items"}
        extras["provisional"] = {"value": numbers.pop("value", None), "n": data["n_items"]}
        numbers.pop("ci95", None)
    elif counts.get("n_missing_cells") or counts.get("n_unjudged_cells"):
        extras = {"status": "incomplete", "reason": "some cells are missing or unjudged"}
    return _known(data) | {
        "config": {name: str(config.get(name, "")) for name in ("judge_model", "prompt_version")},
        "counts": counts,
        "numbers": numbers | {"extras": extras},
        "rows": [],
    }


def _known(fields: Any) -> dict[str, Any]:
    """Without the fields that are null or not a number."""
    items = fields.items() if isinstance(fields, dict) else ()
    return {name: value for name, value in items if not _undefined(value)}


def _undefined(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_undefined, value))
    return value is None or (isinstance(value, float) and not math.isfinite(value))
