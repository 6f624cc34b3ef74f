"""A point's label must not be taken for another point's."""

from workspacebench.report.charts.ranking import _spread_labels


def test_in_a_crowd_a_label_is_beside_its_point_or_joined_to_it():
    point = {"rate": 0.05, "rate_high": 0.5, "net": 0.2, "net_low": 0.0, "net_high": 0.4}
    data = [point | {"label": f"reader {number}"} for number in range(6)]
    _, (low, high) = _spread_labels(data, 380, 320)
    assert len({(datum["label_x"], datum["label_y"]) for datum in data}) == len(data)
    assert {datum["has_line"] for datum in data} == {True, False}
    for datum in data:
        pixels_away = abs(datum["label_y"] - datum["net"]) * 320 / (high - low)
        assert datum["has_line"] or pixels_away < 14
