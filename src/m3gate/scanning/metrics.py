"""Checks an engine's fault counters, in Prometheus text or in AIPerf's export of the server's metrics."""

import math
from collections.abc import Iterable
from typing import Any

import msgspec

from m3gate.client.prometheus import PrometheusParseError, Sample, parse_sample_lines
from m3gate.scanning.findings import FindingCollector, FindingKind, convert_document
from m3gate.system.outcome import InputError

NAN_COUNTER = "vllm:corrupted_requests_total"
NO_NAN_COUNTER_NOTE = f"{NAN_COUNTER} is absent, so NaN logits were not counted"
HTTP_COUNTERS = ("http_requests_total", "sglang:http_responses_total")
FAULT_COUNTERS = (NAN_COUNTER, "vllm:request_success_total", "trtllm_request_error_total", *HTTP_COUNTERS)
MAX_FINDING_COUNT = 2**53  # a counter's value may be infinite


class _ExportedStatistics(msgspec.Struct):
    total: float | None = None  # the increase during the run


class _ExportedSeries(msgspec.Struct):
    labels: dict[str, str] | None = None
    stats: _ExportedStatistics | None = None


class _ExportedMetric(msgspec.Struct):
    series: list[_ExportedSeries] = []


def _format_series(sample: Sample) -> str:
    return f"{sample.name}{sample.labels}"


def _is_fault_series(sample: Sample) -> bool:
    labels = sample.labels
    if sample.name in HTTP_COUNTERS:  # other routes are ignored, since a health check returns 503 during start-up
        status = labels.get("status") or labels.get("status_code", "")
        route = labels.get("handler") or labels.get("endpoint", "")
        return status.startswith("5") and route.endswith(("/completions", "/generate"))
    return sample.name in FAULT_COUNTERS and labels.get("finished_reason", "error") == "error"


def _parse_counters(collector: FindingCollector, numbered_lines: Iterable[tuple[int, str]]) -> list[Sample]:
    try:
        return parse_sample_lines(numbered_lines, FAULT_COUNTERS)
    except PrometheusParseError as error:
        raise InputError(f"{collector.path}: not Prometheus text: {error}") from error


def _check_counters(collector: FindingCollector, samples: list[Sample], earlier_samples: Iterable[Sample] = ()) -> None:
    earlier_values = {_format_series(sample): sample.value for sample in earlier_samples}
    for sample in filter(_is_fault_series, samples):
        series = _format_series(sample)
        if math.isnan(sample.value) or sample.value < 0:
            collector.mark_incomplete(sample.line_number, f"{series} is {sample.value}, which is not a count")
        earlier_value = earlier_values.get(series, 0)
        # A decrease means that a restart reset the counter.
        increase = sample.value - earlier_value if sample.value >= earlier_value else sample.value
        if increase > 0:
            kind = FindingKind.NONFINITE if sample.name == NAN_COUNTER else FindingKind.SERVING_ERROR
            count = max(int(min(increase, MAX_FINDING_COUNT)), 1)
            collector.add_finding(kind, sample.line_number, f"{series} rose by {increase:g}", count)
    if any(sample.name == NAN_COUNTER for sample in samples):
        collector.report.checked += 1
    else:
        collector.report.lacks_nan_counter = True
        collector.mark_unchecked(NO_NAN_COUNTER_NOTE)


def scan_counter_lines(collector: FindingCollector, numbered_lines: Iterable[tuple[int, str]]) -> None:
    _check_counters(collector, _parse_counters(collector, numbered_lines))


def scan_metrics(collector: FindingCollector, scrape: str, earlier_scrape: str = "") -> None:
    """Only a counter's increase since `earlier_scrape` is a finding."""
    earlier_samples = _parse_counters(collector, enumerate(earlier_scrape.splitlines(), 1))
    samples = _parse_counters(collector, enumerate(scrape.splitlines(), 1))
    _check_counters(collector, samples, earlier_samples)


def scan_exported_metrics(collector: FindingCollector, line_number: int, document: dict[str, Any]) -> None:
    """Scans `server_metrics_export.json`, whose counter names have no `_total` suffix."""
    location = f"{collector.path}:{line_number}"
    metrics = convert_document(document["metrics"], dict[str, _ExportedMetric], location, "AIPerf's server metrics")
    samples = [
        Sample(line_number, f"{name.removesuffix('_total')}_total", series.labels or {}, series.stats.total)
        for name, metric in metrics.items()
        for series in metric.series
        if series.stats and series.stats.total is not None
    ]
    _check_counters(collector, samples)
