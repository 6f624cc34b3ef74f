"""Read a `results.json` of the published tool, whose rows and extras differ by family."""

import math
from typing import Any

from workspacebench.core.results import MIN_ITEMS


def as_ours(data: Any) -> Any:
    """Keep the fields that mean the same in both tools, which leaves it no net and no floors.

    Our own files are returned unchanged, and so are malformed ones, for validation to refuse.
    """
    numbers = data.get("numbers") if isinstance(data, dict) else None
    if not isinstance(numbers, dict) or "format" in _defined(numbers.get("extras")):
        return data
    config = _defined(data.get("config"))
    counts = _defined(data.get("counts"))
    numbers = _defined(numbers)
    extras: dict[str, Any] = {}
    if isinstance(data.get("n_items"), int) and data["n_items"] < MIN_ITEMS:
        extras = {"status": "not_measurable", "reason": f"it has fewer than {MIN_ITEMS} items"}
        extras["provisional"] = {"value": numbers.pop("value", None), "n": data["n_items"]}
        numbers.pop("ci95", None)
    elif counts.get("n_missing_cells") or counts.get("n_unjudged_cells"):
        extras = {"status": "incomplete", "reason": "some cells are missing or unjudged"}
    return _defined(data) | {
        "config": {name: str(config.get(name, "")) for name in ("judge_model", "prompt_version")},
        "counts": counts | {"priced": "spend_usd" in counts},
        "numbers": numbers | {"extras": extras},
        "rows": [],
    }


def _defined(fields: Any) -> dict[str, Any]:
    """Without the fields that are null or not a number."""
    items = fields.items() if isinstance(fields, dict) else ()
    return {name: value for name, value in items if not _undefined(value)}


def _undefined(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_undefined, value))
    return value is None or (isinstance(value, float) and not math.isfinite(value))
