"""Scans a run directory that m3gate wrote, and verifies that its evidence is complete and unaltered."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

import msgspec

from m3gate.artifacts import store
from m3gate.artifacts.layout import RunDirectory
from m3gate.client.records import RequestRecord, RunSummary, read_records
from m3gate.load.agentx_export import read_export
from m3gate.scanning import agentx
from m3gate.scanning.documents import MAX_DOCUMENT_BYTES, read_json_object
from m3gate.scanning.findings import FindingCollector, ScanReport
from m3gate.scanning.log_rules import RuleSet, load_rules
from m3gate.scanning.logs import scan_log
from m3gate.scanning.metrics import NO_NAN_COUNTER_NOTE, scan_metrics
from m3gate.scanning.responses import scan_response
from m3gate.system import digests
from m3gate.system.bounded_input import read_nonblank_lines
from m3gate.system.outcome import InputError


def list_altered_files(directory: RunDirectory, summary: RunSummary) -> list[Path]:
    """Returns the evidence files that are missing or differ from their recorded digests."""
    expected_digests = {directory.root / name: digest for name, digest in summary.files.items()}
    return [
        path for path, digest in expected_digests.items() if not path.is_file() or digests.digest_file(path) != digest
    ]


def _scan_records(
    collector: FindingCollector, records: Iterable[tuple[int, RequestRecord]], token_zero: str | None
) -> None:
    for line_number, record in records:
        scan_response(collector, line_number, record.response, token_zero)


def scan_record_stream(collector: FindingCollector, stream: IO[bytes]) -> None:
    """Scans a `requests.jsonl` that is outside its run directory, and may be compressed."""
    for line_number, line in read_nonblank_lines(stream, collector.path, MAX_DOCUMENT_BYTES):
        try:
            record = msgspec.json.decode(line, type=RequestRecord)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{collector.path}:{line_number}: not a request record ({error})") from error
        scan_response(collector, line_number, record.response)


def _scan_harness_exports(report: ScanReport, directory: RunDirectory, token_zero: str) -> None:
    raw_path, summary_path = directory.harness_exports
    raw_report = ScanReport()
    if raw_path.exists():
        _scan_records(FindingCollector(raw_report, raw_path), read_export(raw_path), token_zero)
    report.merge(raw_report)
    if summary_path.exists():
        agentx.scan_summary(FindingCollector(report, summary_path), read_json_object(summary_path), raw_report)
    if directory.harness_log.exists():
        with directory.harness_log.open("rb") as stream:
            agentx.scan_cancellations(FindingCollector(report, directory.harness_log), stream)


def _scan_run_metrics(report: ScanReport, directory: RunDirectory) -> None:
    if not directory.metrics.exists():
        report.lacks_nan_counter = True
        report.unchecked.append(f"{directory.root}: {NO_NAN_COUNTER_NOTE}")
        return
    scrape = directory.metrics.read_text(errors="replace")
    earlier_scrape = directory.metrics_before.read_text(errors="replace") if directory.metrics_before.exists() else ""
    scan_metrics(FindingCollector(report, directory.metrics), scrape, earlier_scrape)


def scan_run(report: ScanReport, directory: RunDirectory, rules: RuleSet) -> None:
    summary = store.load(directory.summary, RunSummary)
    altered_paths = list_altered_files(directory, summary)
    report.incomplete += [f"{path} is lost, or was changed after the run" for path in altered_paths]
    if summary.is_complete and not summary.requests:
        report.incomplete.append(f"{directory.root}: no request was sent")
    if summary.stop_reason:
        report.incomplete.append(f"{directory.root}: stopped early, as {summary.stop_reason}")
    if directory.requests.exists() and directory.requests not in altered_paths:
        records = read_records(directory.requests, allow_truncated=not summary.is_complete)
        _scan_records(FindingCollector(report, directory.requests), records, summary.token_zero)
    if summary.is_complete and not altered_paths:
        _scan_harness_exports(report, directory, summary.token_zero)
    if summary.server and summary.server.failure:
        FindingCollector(report, directory.summary).add_serving_error(1, summary.server.failure)
    if directory.log.exists():
        with directory.log.open("rb") as stream:
            scan_log(FindingCollector(report, directory.log), stream, rules, summary.server)
    _scan_run_metrics(report, directory)


def scan_run_directory(directory: RunDirectory, rule_files: Iterable[Path]) -> ScanReport:
    """Returns an empty report if no server ran."""
    report = ScanReport()
    if directory.summary.exists():
        scan_run(report, directory, load_rules(*rule_files))
    return report
