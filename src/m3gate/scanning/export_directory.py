"""Scans the artifact directory of AIPerf or the AgentX harness, whose files describe the same requests."""

from pathlib import Path

from m3gate.scanning import agentx
from m3gate.scanning.documents import read_json_object
from m3gate.scanning.findings import FindingCollector, ScanReport

RAW_EXPORT = "profile_export_raw.jsonl"
RECORDS_EXPORT = "profile_export.jsonl"
SUMMARY_EXPORT = "profile_export_aiperf.json"
HARNESS_LOG = "logs/aiperf.log"
# Prompts, hardware samples, and the same metrics in other formats.
AUXILIARY_PATTERNS = (
    "inputs.json",
    "profile_export_aiperf.csv",
    "profile_export_aiperf_timeslices.*",
    "profile_export_console.txt",
    "profile_export_network_latency.jsonl",
    "gpu_telemetry_export.jsonl",
    "server_metrics_export.jsonl",
    "server_metrics_export.parquet",
)


def scan_exports(report: ScanReport, directory: Path) -> list[Path]:
    """Returns the files that need no further scan. The caller scans the others, such as a server's log."""
    raw_path = directory / RAW_EXPORT
    summary_path = directory / SUMMARY_EXPORT
    log_path = directory / HARNESS_LOG
    if not any((directory / name).is_file() for name in (RAW_EXPORT, RECORDS_EXPORT, SUMMARY_EXPORT)):
        return []
    covered_paths = [path for pattern in AUXILIARY_PATTERNS for path in directory.glob(pattern)]
    if not raw_path.is_file():
        return covered_paths

    raw_report = ScanReport()
    with raw_path.open("rb") as stream:
        agentx.scan_export_lines(FindingCollector(raw_report, raw_path), stream)
    report.merge(raw_report)
    if summary_path.is_file():
        agentx.scan_summary(FindingCollector(report, summary_path), read_json_object(summary_path), raw_report)
    if log_path.is_file():
        with log_path.open("rb") as stream:
            agentx.scan_cancellations(FindingCollector(report, log_path), stream)
    return [*covered_paths, raw_path, directory / RECORDS_EXPORT, summary_path, log_path]
