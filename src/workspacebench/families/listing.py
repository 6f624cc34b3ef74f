"""What `wsb list` says of the built-in families. It ships as a file, so that it shows at once.

`python -m workspacebench.families.listing` writes the file again.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

_FILE = Path(__file__).with_name("listing.json")


def shipped() -> list[dict[str, Any]]:
    families: list[dict[str, Any]] = json.loads(_FILE.read_bytes())
    return families


def counted() -> list[dict[str, Any]]:
    from workspacebench.core.items import TOP_RUNG
    from workspacebench.families.catalog import built_in, load_family

    sizes = {name: Counter(item.rung for item in load_family(name).items) for name in built_in()}
    return [
        {
            "name": name,
            "group": family.group,
            "items": sizes[name][TOP_RUNG],
            "easier_items": sum(n for rung, n in sizes[name].items() if rung < TOP_RUNG),
            "published_size": family.published_size,
            "rule": family.rule.kind,
            "rungs": {str(rung): count for rung, count in sorted(sizes[name].items())},
            "tests": family.tests,
        }
        for name, family in built_in().items()
    ]


if __name__ == "__main__":
    from workspacebench.store.files import write_json

    write_json(_FILE, counted())
