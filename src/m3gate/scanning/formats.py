"""Identifies the format of one uncompressed file from its content, and passes it to that format's scanner.

Each scanner is imported on first use, because start-up is a large fraction of the time of a log scan.
"""

import re

from m3gate.scanning.findings import FindingCollector, UnknownFormatError
from m3gate.scanning.log_rules import RuleSet
from m3gate.scanning.logs import LOG_LINE, find_log_faults
from m3gate.scanning.streams import ByteStream

UNSUPPORTED_SIGNATURES = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"7z\xbc\xaf": "7z",
    b"Rar!": "rar",
}
CONTROL_BYTE = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
MAX_CONTROL_BYTE_FRACTION = 0.05
DOCUMENT_SUFFIXES = (".csv", ".tsv", ".html", ".md", ".xml", ".yaml", ".yml", ".toml", ".py", ".pdf", ".png", ".svg")
LOG_SUFFIXES = {".log", ".out", ".err"}
JSON_SUFFIXES = {".json", ".jsonl"}
MARKUP = re.compile(rb"\s*<(\?xml|!doctype|html|testsuite)", re.IGNORECASE)
JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\]])')


def _reject_unsupported_format(collector: FindingCollector, head: bytes) -> None:
    """A scan of one of these formats as a log would miss its findings."""
    for signature, name in UNSUPPORTED_SIGNATURES.items():
        if head.startswith(signature):
            raise UnknownFormatError(f"{collector.path}: it is compressed with {name}; unpack it first")
    if collector.path.suffix.lower() in DOCUMENT_SUFFIXES or MARKUP.match(head):
        raise UnknownFormatError(f"{collector.path}: a document or a table, not a log, a capture or a benchmark result")
    if len(CONTROL_BYTE.findall(head)) > MAX_CONTROL_BYTE_FRACTION * len(head):
        raise UnknownFormatError(f"{collector.path}: it is binary or UTF-16; save text as UTF-8")


def _scan_plain_log(collector: FindingCollector, stream: ByteStream, head: bytes, rules: RuleSet) -> None:
    has_text = find_log_faults(collector, stream, rules, stop_at_capture=True)
    if not has_text:
        collector.report.incomplete.append(f"{collector.path} is empty")
    elif LOG_SUFFIXES.intersection(collector.path.suffixes) or LOG_LINE.search(head):
        collector.report.checked += 1
    else:
        collector.report.incomplete.append(
            f"{collector.path} has no log level or timestamp; if it is a log, name it *.log"
        )


def scan_stream(
    collector: FindingCollector, stream: ByteStream, head: bytes, rules: RuleSet, has_capture: bool
) -> None:
    """Raises CaptureInLogError if a log has a capture past its `head`. The caller then sets `has_capture`."""
    _reject_unsupported_format(collector, head)
    is_json = bool(JSON_START.match(head))
    first_line = head.lstrip().partition(b"\n")[0]
    if is_json and b'"body_sha256"' in first_line:
        from m3gate.scanning.run_directory import scan_record_stream

        scan_record_stream(collector, stream)
    elif is_json and b'"metadata"' in first_line and re.search(rb'"(x_request_id|request_start_ns)"', first_line):
        from m3gate.scanning.agentx import scan_export_lines

        scan_export_lines(collector, stream)
    elif is_json or has_capture or rules.has_capture(head):
        from m3gate.scanning.captures import scan_capture

        scan_capture(collector, stream, rules)
    elif head.strip() and JSON_SUFFIXES.intersection(collector.path.suffixes):
        raise UnknownFormatError(f"{collector.path}: neither a JSON object nor a list of objects")
    else:
        _scan_plain_log(collector, stream, head, rules)
