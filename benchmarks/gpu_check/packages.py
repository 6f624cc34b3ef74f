"""Making this checkout importable by any Python that has torch, without installing anything."""

import re
import sys
import tomllib
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any
from zipfile import ZipFile

ROOT = Path(__file__).parents[2]
WHEELS = ROOT / ".whl"
"""`make gpu-wheels` fills it, for a machine that has no network."""
_NOT_NEEDED = {"anthropic", "openai", "vl-convert-python"}
"""Hosted models and figures use no GPU. A page that lacks its figures is still written."""


def _project() -> dict[str, Any]:
    project: dict[str, Any] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return project


def make_importable(folder: Path) -> None:
    """Put the source, and any wheels unpacked into `folder`, ahead of what is installed."""
    name, version = _project()["name"], _project()["version"]
    # A run records the package's version, which it reads from this file.
    metadata = folder / f"{name}-{version}.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    # The machine that fetched the wheels may have another Python than the one that they are for.
    suit_this_python = any(WHEELS.glob(f"*-cp3{sys.version_info.minor}-*.whl"))
    for wheel in WHEELS.glob("*.whl") if suit_this_python else ():
        with ZipFile(wheel) as archive:
            archive.extractall(folder)
    sys.path[:0] = [str(ROOT / "src"), str(folder)]


def missing() -> list[str]:
    """The dependencies that the check needs, and this Python cannot find."""
    names = {re.split(r"[^\w.-]", requirement)[0] for requirement in _project()["dependencies"]}
    needed = sorted(names - _NOT_NEEDED)
    return [name for name in needed if not any(Distribution.discover(name=name))]
