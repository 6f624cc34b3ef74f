"""The judge that needs no key: `match` where that suffices, and small local models for the rest."""

from workspacebench.judges.local.judge import LocalJudge

__all__ = ["LocalJudge"]
