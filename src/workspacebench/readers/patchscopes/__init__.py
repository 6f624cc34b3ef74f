"""Patchscopes: what a model writes when the vector is patched into another prompt."""

from workspacebench.readers.patchscopes.fitting import fit
from workspacebench.readers.patchscopes.reading import hub_files, load

NEEDS_FIT = False

__all__ = ["NEEDS_FIT", "fit", "hub_files", "load"]
