"""Walks the directories and archives that the user named, and scans each file in them."""

import codecs
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from m3gate.scanning.archives import ExpansionLimit, extract_archive, is_archive, open_decompressed
from m3gate.scanning.findings import FindingCollector, ScanReport, UnknownFormatError
from m3gate.scanning.formats import DOCUMENT_SUFFIXES, scan_stream
from m3gate.scanning.log_lines import CaptureInLogError
from m3gate.scanning.log_rules import RuleSet
from m3gate.scanning.streams import ByteStream, read_head
from m3gate.system.outcome import InputError

MAX_ARCHIVE_DEPTH = 4


@dataclass
class _PathScanner:
    rules: RuleSet
    archive_depth: int = 0
    expansion_limit: ExpansionLimit | None = None  # of the outermost archive
    report: ScanReport = field(default_factory=ScanReport)
    visited_paths: set[Path] = field(default_factory=set)

    def scan_path(self, path: Path) -> None:
        if path.resolve() in self.visited_paths:
            return
        self.visited_paths.add(path.resolve())
        if path.is_dir():
            self._scan_directory(path)
        else:
            self._scan_file(path)

    def _scan_directory(self, directory: Path) -> None:
        from m3gate.artifacts.layout import RunDirectory
        from m3gate.scanning.export_directory import scan_exports
        from m3gate.scanning.run_directory import scan_run

        if RunDirectory(directory).summary.exists():
            scan_run(self.report, RunDirectory(directory), self.rules)
        elif (directory / "config.json").exists() and (directory / "pairs").is_dir():
            for summary_path in sorted(directory.glob("pairs/*/*/run.json")):
                self.scan_path(summary_path.parent)
        else:
            self.visited_paths.update(path.resolve() for path in scan_exports(self.report, directory))
            for child in sorted(directory.iterdir()):
                self._scan_child(child)

    def _scan_child(self, path: Path) -> None:
        """An unknown format is reported instead of raised, so that the other files are still scanned."""
        if path.name.startswith(".") or (path.suffix.lower() in DOCUMENT_SUFFIXES and path.is_file()):
            if path.resolve() not in self.visited_paths:
                self.report.unchecked.append(f"{path}: skipped, as a hidden file or a document")
        elif not (path.is_file() or path.is_dir()):
            self.report.incomplete.append(f"{path}: neither a regular file nor a directory")
        else:
            try:
                self.scan_path(path)
            except UnknownFormatError as error:
                notes = self.report.incomplete if error.may_report_faults else self.report.unchecked
                notes.append(str(error))

    def _scan_file(self, path: Path) -> None:
        try:
            try:
                file_report = self._read_file(path, has_capture=False)
            except CaptureInLogError as error:
                if not path.is_file():
                    raise InputError(f"{path}: has responses or metrics after log lines; save it to a file") from error
                file_report = self._read_file(path, has_capture=True)
        except MemoryError as error:
            raise InputError(f"{path}: too large for the available memory") from error
        self.report.merge(file_report)

    def _read_file(self, path: Path, has_capture: bool) -> ScanReport:
        report = ScanReport()
        limit = self.expansion_limit or ExpansionLimit(path)
        with path.open("rb") as file:
            head, stream = read_head(file, codecs.BOM_UTF8)
            decompressed = open_decompressed(stream, head, limit)
            if decompressed:
                head, stream = read_head(io.BufferedReader(decompressed), codecs.BOM_UTF8)
            try:
                if is_archive(head):
                    report = self._scan_archive(stream, head, path, limit)
                else:
                    scan_stream(FindingCollector(report, path), stream, head, self.rules, has_capture)
            except InputError:
                if not (decompressed and decompressed.error):  # a decompression error explains a partial record
                    raise
        if decompressed and decompressed.error:
            report.incomplete.append(f"{path} is truncated or corrupt: {decompressed.error}")
        return report

    def _scan_archive(self, stream: ByteStream, head: bytes, path: Path, limit: ExpansionLimit) -> ScanReport:
        """Members are extracted, so that run and export directories in an archive are read as they are on disk."""
        import tempfile

        if self.archive_depth >= MAX_ARCHIVE_DEPTH:
            raise InputError(f"{path}: archives are nested more than {MAX_ARCHIVE_DEPTH} deep")
        scanner = _PathScanner(self.rules, self.archive_depth + 1, limit)
        with tempfile.TemporaryDirectory(prefix="m3gate-scan-") as directory:
            extraction_error = extract_archive(stream, head, path, Path(directory), limit)
            try:
                scanner.scan_path(Path(directory))
            except InputError as error:
                if not extraction_error:  # an extraction error explains a partial member
                    raise InputError(str(error).replace(directory, str(path))) from error
        scanner.report.replace_path(directory, str(path))
        if extraction_error:
            scanner.report.incomplete.append(f"{path} is truncated or corrupt: {extraction_error}")
        return scanner.report


def scan_paths(paths: Iterable[Path], rules: RuleSet) -> ScanReport:
    """Each of `paths` must contain evidence, so an empty directory is inconclusive beside a healthy file."""
    combined_report = ScanReport()
    scanner = _PathScanner(rules)
    for path in paths:
        if path.resolve() in scanner.visited_paths:
            continue
        scanner.report = ScanReport()
        try:
            scanner.scan_path(path)
        except OSError as error:
            raise InputError(f"{error.filename or path}: {error.strerror}") from error
        report = scanner.report
        if not (report.checked or report.findings or report.incomplete or report.unchecked):
            report.incomplete.append(f"{path} has nothing to scan")
        combined_report.merge(report)
    return combined_report
