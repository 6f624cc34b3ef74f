"""Banks and readouts in the layouts of the published benchmark."""

from workspacebench.families.published.loading import load_banks, unpinned
from workspacebench.families.published.readouts import holds_records, read_readouts, within_sentence

__all__ = ["holds_records", "load_banks", "read_readouts", "unpinned", "within_sentence"]
