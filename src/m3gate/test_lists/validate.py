"""Validates a waiver file, a flat list or a test-db YAML file."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from m3gate.system.bounded_input import read_text
from m3gate.system.outcome import InputError
from m3gate.test_lists.entries import Entry, MalformedEntryError, parse_entry, validate_test_name
from m3gate.test_lists.sources import find_resolution_error
from m3gate.test_lists.yaml_lists import NumberedLines, read_yaml_blocks

MAX_BYTES = 16 << 20
XML_OR_JSON = re.compile(r"\s*[<{\[]")


class Problem(msgspec.Struct):
    line_number: int = msgspec.field(name="line")
    name: str
    cause: str


class ListReport(msgspec.Struct):
    path: str
    entry_count: int = msgspec.field(default=0, name="entries")
    duplicates: list[Problem] = []
    malformed: list[Problem] = []
    unknown: list[Problem] = []

    @property
    def problems(self) -> list[Problem]:
        return sorted([*self.duplicates, *self.malformed, *self.unknown], key=lambda problem: problem.line_number)


def _find_duplicates(entries: list[Entry]) -> Iterator[Problem]:
    """An entry without a scope applies to every platform, so it overlaps any other entry for the same test."""
    first_lines_by_test: dict[str, dict[str | None, int]] = defaultdict(dict)
    for entry in entries:
        first_line_by_scope = first_lines_by_test[" ".join(entry.name.split())]
        if entry.scope:
            earlier_line = first_line_by_scope.get(entry.scope) or first_line_by_scope.get(None)
        else:
            earlier_line = next(iter(first_line_by_scope.values()), None)
        if earlier_line:
            yield Problem(entry.line_number, entry.name, f"duplicate of line {earlier_line}")
        first_line_by_scope.setdefault(entry.scope, entry.line_number)


def _find_unknown_tests(entries: list[Entry], source: Path) -> Iterator[Problem]:
    for entry in entries:
        if cause := find_resolution_error(entry.name, source):
            yield Problem(entry.line_number, entry.name, cause)


def _read_blocks(path: Path, stage: str | None = None) -> list[NumberedLines]:
    if path.suffix.lower() in (".yml", ".yaml"):
        return list(read_yaml_blocks(path, stage))
    text = read_text(path, MAX_BYTES)
    if XML_OR_JSON.match(text):
        raise InputError(f"{path}: not a test list: it starts like XML or JSON")
    return [list(enumerate(text.split("\n"), 1))]


def read_valid_entries(path: Path, stage: str | None = None) -> Iterator[Entry]:
    """Yields the entries that apply to `stage`. Raises `InputError` at the first malformed line."""
    for line_number, line in itertools.chain.from_iterable(_read_blocks(path, stage)):
        try:
            entry = parse_entry(line_number, line)
        except MalformedEntryError as error:
            raise InputError(f"{path}:{line_number}: {error}") from error
        if entry:
            yield entry


def validate_list(path: Path, source: Path | None = None) -> ListReport:
    """Collects all problems of the list at `path`. With `source`, each entry must also name a test in that tree."""
    report = ListReport(str(path))
    # Blocks apply to different machines, so a test in several blocks is not a duplicate.
    for block in _read_blocks(path):
        entries: list[Entry] = []
        for line_number, line in block:
            try:
                if entry := parse_entry(line_number, line):
                    validate_test_name(entry)
                    entries.append(entry)
            except MalformedEntryError as error:
                report.malformed.append(Problem(line_number, line.strip(), str(error)))
        report.entry_count += len(entries)
        report.duplicates += _find_duplicates(entries)
        if source:
            report.unknown += _find_unknown_tests(entries, source)
    return report
