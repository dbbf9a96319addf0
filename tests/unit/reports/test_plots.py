import xml.etree.ElementTree as ET

import matplotlib
import pytest

from m3gate.checks.judgement import Comparison, FindingMarker, RunRow, Timeline
from m3gate.reports.plots import plot_latency_cdf, plot_ratios, plot_timeline


def build_run(**fields):
    return RunRow("load-0", "load", "candidate", 1, 3, start_s=None, kernel_calls={}, mean_lag_s=0, **fields)


def list_labels(svg):
    return [element.text for element in ET.fromstring(str(svg)).findall(".//{*}text")]


def test_latency_axes_are_labelled_with_units():
    runs = [build_run(latency_quantiles={"ttft": [5.0, 5.0, 5.0]})]
    assert {"TTFT (ms)", "Requests (%)"} <= set(list_labels(plot_latency_cdf("load", runs, "ttft")))
    assert plot_latency_cdf("load", runs, "tpot") is None


def test_timeline_links_to_each_finding_in_the_same_tab():
    run = build_run(timeline=Timeline(2.0, [0, 3, 0], [FindingMarker(4, 1.5), FindingMarker(7, 2.0)]))
    links = ET.fromstring(str(plot_timeline("load-0", [run]))).findall(".//{*}a")
    assert [list(link.attrib.values()) for link in links] == [["#finding-4"], ["#finding-7"]]


@pytest.mark.parametrize(
    ("low", "high", "margin", "expected_limits"),
    [
        (None, None, None, ["0.909", "1.1"]),
        (0.99, 1.01, 0.3, ["0.667", "1.5"]),
        (0.4, 1.01, 0.05, ["0.25", "4"]),
        (1e-43, 1e43, 0.05, ["1e-43", "1e+43"]),
    ],
)
def test_ratio_axis_spans_the_interval_and_the_margin(low, high, margin, expected_limits):
    comparison = Comparison("ttft_p50_ms", False, 3, 1.0, low, high, margin, None)
    labels = list_labels(plot_ratios("load", [comparison]))
    assert [labels[0], labels[4]] == expected_limits


def test_user_matplotlib_settings_have_no_effect():
    runs = [build_run(latency_quantiles={"ttft": [1.0, 2.0, 9.0]})]
    expected = plot_latency_cdf("load", runs, "ttft")
    with matplotlib.rc_context({"lines.linewidth": 9, "axes.grid": True}):
        assert plot_latency_cdf("load", runs, "ttft") == expected
