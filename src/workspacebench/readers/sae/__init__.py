"""Sparse autoencoders: the labels of the strongest features."""

from workspacebench.readers.sae.fitting import fit, fit_flops, fit_key
from workspacebench.readers.sae.reading import hub_files, load

__all__ = ["fit", "fit_flops", "fit_key", "hub_files", "load"]
