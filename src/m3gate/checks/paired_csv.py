"""Compares paired measurements from a CSV file, as a program or a spreadsheet exports it."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from m3gate.artifacts.layout import ARMS
from m3gate.checks.judgement import Comparison
from m3gate.checks.metric_directions import get_known_direction
from m3gate.checks.statistics import compare_ratios
from m3gate.system.bounded_input import read_text
from m3gate.system.outcome import InputError

COLUMNS = ("pair", "arm", "metric", "value")
DELIMITERS = ",;\t"
MAX_BYTES = 16 << 20
MIN_VALUE = 1e-100
MAX_VALUE = 1e100
# A number whose only separator could be a decimal separator or a thousands separator.
AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# A thousands separator is unambiguous if it repeats, is a space or an apostrophe, or precedes a decimal separator.
GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}(?![.,]\d{3}$)([.,\s'])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")

Measurements = dict[str, dict[str, dict[str, float]]]  # by metric, pair and arm


class _Row(NamedTuple):
    location: str  # <path>:<line number>
    delimiter: str
    pair: str
    arm: str
    metric: str
    value: str


def _find_header_index(lines: list[str]) -> int:
    """A title may precede the header. Returns 0 if no line names all columns."""
    for index, line in enumerate(lines):
        if set(COLUMNS) <= set(re.findall(r"\w+", line.lower())):
            return index
    return 0


def _read_rows(path: Path) -> Iterator[_Row]:
    lines = io.StringIO(read_text(path, MAX_BYTES)).readlines()
    header_index = _find_header_index(lines)
    header_line = lines[header_index] if lines else ""
    delimiter = max(DELIMITERS, key=header_line.count)
    reader = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=True)
    records = []
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells):
                records.append((header_index + reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}:{header_index + reader.line_num}: {error}") from error

    header = [cell.lower() for cell in records[0][1]] if records else []
    if any(header.count(name) != 1 for name in COLUMNS):
        raise InputError(f"{path}: the header must name each of {', '.join(COLUMNS)} once")
    column_indices = [header.index(name) for name in COLUMNS]
    for line_number, cells in records[1:]:
        location = f"{path}:{line_number}"
        if any(cells[len(header) :]) or len(cells) <= max(column_indices):
            raise InputError(f"{location}: {len(cells)} cells, where the header has {len(header)}")
        yield _Row(location, delimiter, *(cells[index] for index in column_indices))


def _parse_value(row: _Row) -> float:
    text = row.value
    decimal_separator = "," if row.delimiter == ";" else "."
    if AMBIGUOUS_NUMBER.fullmatch(text) and decimal_separator not in text:
        raise InputError(
            f"{row.location}: {text} could have a decimal or thousands separator; write it without grouping"
        )
    if match := GROUPED_NUMBER.fullmatch(text):
        text = text.replace(match[1], "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not MIN_VALUE < value < MAX_VALUE:
        raise InputError(f"{row.location}: the value must be a positive number, not {row.value!r}")
    return value


def _read_measurements(path: Path) -> Measurements:
    measurements: Measurements = defaultdict(lambda: defaultdict(dict))
    for row in _read_rows(path):
        arm = row.arm.lower()
        if arm not in ARMS or not row.pair or not row.metric:
            raise InputError(
                f"{row.location}: a row needs a pair, a metric, and baseline or candidate as its arm, not {row.arm!r}"
            )
        values_by_arm = measurements[row.metric][row.pair]
        if arm in values_by_arm:
            raise InputError(f"{row.location}: pair {row.pair} already has a {row.arm} value for {row.metric}")
        values_by_arm[arm] = _parse_value(row)
    if not measurements:
        raise InputError(f"{path}: contains no measurements")
    return measurements


def _resolve_directions(metrics: Iterable[str], overrides: dict[str, bool], path: Path) -> dict[str, bool]:
    """Returns whether higher is better for each metric."""
    directions = {metric: overrides.get(metric, get_known_direction(metric)) for metric in metrics}
    if unknown_metrics := [repr(metric) for metric, direction in directions.items() if direction is None]:
        raise InputError(
            f"{path}: unknown direction for {', '.join(unknown_metrics)}; name each with --higher or --lower"
        )
    return {metric: bool(direction) for metric, direction in directions.items()}


def compare_file(path: Path, margin: float, direction_overrides: dict[str, bool]) -> list[Comparison]:
    """Returns a comparison for each metric. `direction_overrides` maps a metric to whether higher is better."""
    measurements = _read_measurements(path)
    if absent_metrics := sorted(direction_overrides.keys() - measurements.keys()):
        raise InputError(f"{path}: has no metric {absent_metrics[0]!r}")
    higher_is_better = _resolve_directions(measurements, direction_overrides, path)
    comparisons = []
    for metric, pairs in measurements.items():
        ratios = []
        for pair, values_by_arm in pairs.items():
            if len(values_by_arm) < len(ARMS):
                raise InputError(f"{path}: pair {pair} has {metric} for one arm only")
            ratios.append(values_by_arm["candidate"] / values_by_arm["baseline"])
        comparisons.append(
            compare_ratios(metric, ratios, higher_is_better[metric], margin, metric_count=len(measurements))
        )
    return comparisons
