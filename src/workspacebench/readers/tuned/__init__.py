"""The tuned lens: the unembedding of h + A·h + b, trained to predict the model's own output."""

from workspacebench.readers.tuned.fitting import fit, fit_flops, fit_key
from workspacebench.readers.tuned.reading import hub_files, load, published

__all__ = ["fit", "fit_flops", "fit_key", "hub_files", "load", "published"]
