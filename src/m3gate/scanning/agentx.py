"""Scans the exports of AIPerf and of the AgentX harness, which count most faulty responses as successes."""

import json
import re
from collections.abc import Iterator
from typing import IO, Annotated, Any

import msgspec

from m3gate.client.records import RequestPhase
from m3gate.client.response import Response
from m3gate.load.agentx_export import (
    MAX_LINE_BYTES,
    NO_CONTENT_ERROR,
    ExportError,
    ExportLine,
    ExportMetric,
    build_record,
    read_export_lines,
)
from m3gate.scanning.findings import FindingCollector, ScanReport, convert_document
from m3gate.scanning.responses import NO_TEXT_NOTE, report_request_error, scan_cancelled_response, scan_response
from m3gate.system.bounded_input import read_nonblank_lines

NO_RAW_EXPORT_NOTE = f"{NO_TEXT_NOTE}; export with --export-level raw"
# Counts have thousands separators.
PHASE_END = re.compile(rb"(?i)Phase (?:\S+ \()?profiling\)? complete \| completed=[\d,]+, cancelled=(\d[\d,]{0,20})")


class _ErrorCount(msgspec.Struct):
    error_details: ExportError
    count: int


class _Total(msgspec.Struct, frozen=True):
    avg: Annotated[float, msgspec.Meta(ge=0, le=2.0**53)] = 0


class _Summary(msgspec.Struct):
    error_summary: list[_ErrorCount] | None = None
    was_cancelled: bool | None = None
    request_count: _Total = _Total()  # successes only
    error_request_count: _Total = _Total()
    osl_mismatch_count: _Total = _Total()
    context_overflow_count: _Total = _Total()
    input_config: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None

    @property
    def forces_output_length(self) -> bool:
        """Without a scenario or ignore_eos, a response may end before its token limit."""
        if not self.input_config or (self.metadata or {}).get("scenario"):
            return True
        return bool(re.search("ignore_eos|min_tokens", json.dumps(self.input_config)))


def _find_metric_faults(line: ExportLine) -> Iterator[str]:
    if line.metadata.was_failed or line.metadata.context_overflow_skip:
        yield "a request that the harness marked as failed, or as a context overflow"
    elif "output_sequence_length" not in line.metrics:
        yield "a success with no output length, so its stream was truncated"
    elif line.metrics.get("osl_mismatch_diff_pct", ExportMetric()).value:
        yield "an output length that differs from the requested one"


def _scan_textless_line(collector: FindingCollector, line_number: int, line: ExportLine) -> None:
    collector.mark_unchecked(NO_RAW_EXPORT_NOTE)
    is_one_token_warmup = line.metadata.phase is RequestPhase.WARMUP and line.metadata.source_trace_id is not None
    if line.error is None:
        collector.report.checked += 1
        for fault in _find_metric_faults(line):
            collector.add_serving_error(line_number, fault)
    elif not (is_one_token_warmup and line.error.type == NO_CONTENT_ERROR):
        scan_response(collector, line_number, Response(status=line.error.code, error=line.error.message))


def scan_export_lines(collector: FindingCollector, stream: IO[bytes]) -> None:
    has_finished_request = False
    for line_number, line in read_export_lines(stream, collector.path):
        if line.metadata.was_cancelled:
            scan_cancelled_response(collector, line_number, build_record(line).response)
            continue
        has_finished_request = True
        if line.responses is None:
            _scan_textless_line(collector, line_number, line)
        else:
            scan_response(collector, line_number, build_record(line).response)
    if not has_finished_request:
        collector.mark_incomplete(1, "every request was cancelled")


def is_summary(document: dict[str, Any]) -> bool:
    """A run in which every request failed has no `request_count`."""
    has_totals = not document.keys().isdisjoint(("request_count", "error_request_count", "error_summary"))
    return has_totals and not document.keys().isdisjoint(("aiperf_version", "input_config"))


def _scan_summary_errors(collector: FindingCollector, summary: _Summary, has_raw_export: bool) -> None:
    entries = summary.error_summary or []
    for entry in entries:
        error = entry.error_details
        if not (has_raw_export and error.type == NO_CONTENT_ERROR):  # the raw export has the token counts to check it
            report_request_error(collector, 1, f"status {error.code}: {error.message}", entry.count)
    unlisted_count = int(summary.error_request_count.avg) - sum(entry.count for entry in entries)
    if unlisted_count > 0:
        collector.add_serving_error(1, f"error_request_count is {summary.error_request_count.avg:g}", unlisted_count)
    if (mismatch_count := int(summary.osl_mismatch_count.avg)) and summary.forces_output_length:
        collector.add_serving_error(1, f"osl_mismatch_count is {mismatch_count}", mismatch_count)


def scan_summary(collector: FindingCollector, document: dict[str, Any], raw_report: ScanReport | None = None) -> None:
    """`raw_report` is the scan of the same run's raw export. The summary would only repeat its findings."""
    summary = convert_document(document, _Summary, str(collector.path), "an AIPerf or AgentX summary")
    collector.report.checked += 1
    if raw_report is None or not raw_report.findings:
        _scan_summary_errors(collector, summary, has_raw_export=raw_report is not None)
    if overflow_count := int(summary.context_overflow_count.avg):
        collector.add_serving_error(1, f"context_overflow_count is {overflow_count}", overflow_count)
    if summary.was_cancelled or not summary.request_count.avg:
        collector.report.incomplete.append(f"{collector.path}: the run was cancelled, or completed no request")
    if raw_report is None:
        collector.mark_unchecked(NO_RAW_EXPORT_NOTE)
    elif raw_report.checked < summary.request_count.avg:
        collector.mark_incomplete(1, f"it counts more requests than the {raw_report.checked} of the raw export")


def scan_cancellations(collector: FindingCollector, stream: IO[bytes]) -> None:
    """A request that hangs is cancelled at the end, and is in no export. Only the harness's log counts it."""
    has_phase_end = False
    for line_number, line in read_nonblank_lines(stream, collector.path, MAX_LINE_BYTES):
        if phase_end := PHASE_END.search(line):
            has_phase_end = True
            if count := int(phase_end[1].replace(b",", b"")):
                collector.add_serving_error(line_number, "requests were still unanswered after the grace period", count)
    if not has_phase_end:
        collector.report.incomplete.append(f"{collector.path} has no totals for the measured phase")
