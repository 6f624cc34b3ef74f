"""Measuring a judge's own error, on readouts whose label follows from how they were built."""

from workspacebench.judges.calibration.measuring import (
    Tally,
    by_construction,
    calibrate,
    known_error,
)

__all__ = ["Tally", "by_construction", "calibrate", "known_error"]
