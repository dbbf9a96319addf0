"""Findings, and the report that collects them."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec

from m3gate.artifacts import store
from m3gate.system.outcome import InputError, Verdict

EXCERPT_CHARACTERS = 400
MAX_DISTINCT_FINDINGS = 200  # of one kind in one file; further ones are counted in a single finding
OVERFLOW_KEY = ""  # the deduplication key of that finding
NUMBER = re.compile(r"[0-9a-f]*\d[0-9a-f]*")  # timestamps, ids and sizes
UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: str) -> str:
    """Escapes the characters that are unsafe in a terminal or invalid in XML."""
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class UnknownFormatError(InputError):
    """The file has no format that the scanner supports."""

    def __init__(self, message: str, may_report_faults: bool = True) -> None:
        super().__init__(message)
        self.may_report_faults = may_report_faults


def convert_document[T](document: Any, schema: type[T], location: str, format_name: str) -> T:
    try:
        return msgspec.convert(document, schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{location}: not {format_name}: {error}") from error


class FindingKind(StrEnum):
    NONFINITE = "nonfinite"
    SERVING_ERROR = "serving_error"


class Finding(msgspec.Struct):
    kind: FindingKind
    path: str
    line: int  # of the first occurrence
    excerpt: str
    count: int = 1
    rule_id: str | None = msgspec.field(default=None, name="rule")  # the log rule that matched, for a log finding


class ScanReport(store.Stored):
    findings: list[Finding] = []
    checked: int = 0  # the number of responses, logs and counters that were read
    incomplete: list[str] = []  # evidence that is empty, truncated or missing, which makes the scan inconclusive
    unchecked: list[str] = []  # what the evidence cannot show
    machine_fault: str | None = None  # the first log line that reports a hardware or file system fault
    lacks_nan_counter: bool | None = None  # `unchecked` then has a note about it

    def __post_init__(self) -> None:
        if self.lacks_nan_counter is None:  # a stored report that predates the field has only this note
            self.lacks_nan_counter = any("NaN logits were not counted" in note for note in self.unchecked)

    @property
    def is_machine_fault(self) -> bool:
        """A machine fault explains serving errors, but not non-finite output."""
        has_only_serving_errors = all(finding.kind == FindingKind.SERVING_ERROR for finding in self.findings)
        return bool(self.machine_fault) and has_only_serving_errors

    @property
    def verdict(self) -> Verdict:
        if self.findings:
            return Verdict.FAIL
        if self.incomplete or not self.checked:
            return Verdict.INCONCLUSIVE
        return Verdict.PASS

    def merge(self, other: "ScanReport") -> None:
        self.findings += other.findings
        self.checked += other.checked
        self.incomplete += other.incomplete
        self.unchecked += other.unchecked
        self.lacks_nan_counter = self.lacks_nan_counter or other.lacks_nan_counter
        self.machine_fault = self.machine_fault or other.machine_fault

    def replace_path(self, old_path: str, new_path: str) -> None:
        for finding in self.findings:
            finding.path = finding.path.replace(old_path, new_path)
        self.incomplete = [note.replace(old_path, new_path) for note in self.incomplete]
        self.unchecked = [note.replace(old_path, new_path) for note in self.unchecked]


class FindingCollector:
    """Adds the findings of one file to a report, and counts duplicates instead of listing them."""

    def __init__(self, report: ScanReport, path: Path) -> None:
        self.report = report
        self.path = path
        self._findings_by_kind: dict[FindingKind, dict[str, Finding]] = {kind: {} for kind in FindingKind}
        self._seen_reasons: set[str] = set()

    def mark_incomplete(self, line_number: int, reason: str) -> None:
        """Only the first line with each `reason` is listed."""
        if reason not in self._seen_reasons:
            self._seen_reasons.add(reason)
            self.report.incomplete.append(f"{self.path}:{line_number}: {reason}")

    def mark_unchecked(self, reason: str) -> None:
        if reason not in self._seen_reasons:
            self._seen_reasons.add(reason)
            self.report.unchecked.append(f"{self.path}: {reason}")

    def add_serving_error(self, line_number: int, excerpt: str, count: int = 1) -> None:
        self.add_finding(FindingKind.SERVING_ERROR, line_number, excerpt, count)

    def add_finding(
        self,
        kind: FindingKind,
        line_number: int,
        excerpt: str,
        count: int = 1,
        *,
        key: str | None = None,
        rule_id: str | None = None,
    ) -> None:
        """Findings with the same `kind` and `key` are duplicates. `key` defaults to `excerpt` without its numbers."""
        findings = self._findings_by_kind[kind]
        excerpt = excerpt[:EXCERPT_CHARACTERS]
        key = key or NUMBER.sub("", excerpt)
        if key not in findings and len(findings) >= MAX_DISTINCT_FINDINGS:
            key = OVERFLOW_KEY
            excerpt = f"more findings, starting with: {excerpt}"
        if key in findings:
            findings[key].count += count
            return
        # Imported on first use, so that a scan without findings does not compile the redaction patterns.
        from m3gate.system.credentials import redact

        findings[key] = Finding(kind, str(self.path), line_number, escape_unprintable(redact(excerpt)), count, rule_id)
        self.report.findings.append(findings[key])
