"""The figures, as Vega-Lite specs. `drawing.py` turns them into SVG, PNG and PDF."""

from workspacebench.report.charts.families import beside_present, by_family
from workspacebench.report.charts.layers import net_by_layer
from workspacebench.report.charts.parts import FEW_READERS, Figure
from workspacebench.report.charts.ranking import net_and_hallucination, ranked

__all__ = [
    "FEW_READERS",
    "Figure",
    "beside_present",
    "by_family",
    "net_and_hallucination",
    "net_by_layer",
    "ranked",
]
