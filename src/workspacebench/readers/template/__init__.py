"""The template lens: the words and phrases whose whitened mean activation is nearest."""

from workspacebench.readers.template.fitting import fit, fit_flops
from workspacebench.readers.template.reading import hub_files, load, published

__all__ = ["fit", "fit_flops", "hub_files", "load", "published"]
