"""The engines' fault counters."""

import pytest

from m3gate.scanning.findings import FindingCollector, ScanReport
from m3gate.scanning.metrics import scan_metrics
from m3gate.system.outcome import InputError, Verdict
from scan_samples import scan


@pytest.mark.parametrize(
    ("earlier_value", "value", "expected_counts"), [(0, 0, []), (7, 7, []), (7, 9, [2]), (7, 3, [3]), (7, 0, [])]
)
def test_only_an_increase_since_the_earlier_scrape_or_a_reset_counts(tmp_path, earlier_value, value, expected_counts):
    report = ScanReport()
    series = 'vllm:corrupted_requests_total{engine="0"}'
    scan_metrics(FindingCollector(report, tmp_path), f"{series} {value}", f"{series} {earlier_value}")
    assert [finding.count for finding in report.findings] == expected_counts


def test_a_malformed_counter_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not Prometheus text"):
        scan_metrics(FindingCollector(ScanReport(), tmp_path), "vllm:corrupted_requests_total many")


def test_an_absent_counter_is_not_zero(tmp_path):
    (tmp_path / "metrics.txt").write_text('# HELP vllm:x NaNs\nvllm:x_bucket{le="+Inf"} 3\n')
    assert scan(tmp_path).verdict == Verdict.INCONCLUSIVE
