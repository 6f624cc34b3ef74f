"""Measuring a judge's own error, on readouts whose label follows from how they were built."""

from workspacebench.judges.calibration.measuring import calibrate, known_error

__all__ = ["calibrate", "known_error"]
