"""Parses the Prometheus text format."""

from collections.abc import Iterable
from typing import NamedTuple


class PrometheusParseError(ValueError):
    """A line of a requested metric is malformed."""


class Sample(NamedTuple):
    line_number: int
    name: str
    labels: dict[str, str]
    value: float


def parse_sample_lines(numbered_lines: Iterable[tuple[int, str]], name_prefixes: tuple[str, ...]) -> list[Sample]:
    """Parses only the lines that start with one of `name_prefixes`, so other metrics may be malformed."""
    # Imported on first use, because the import is slow and a log scan does not need it.
    from prometheus_client.parser import text_string_to_metric_families

    samples = []
    for line_number, line in numbered_lines:
        if not line.startswith(name_prefixes):
            continue
        try:
            for family in text_string_to_metric_families(line):
                for sample in family.samples:
                    samples.append(Sample(line_number, sample.name, sample.labels, float(sample.value)))
        except (ValueError, IndexError, OverflowError) as error:
            raise PrometheusParseError(str(error)) from error
    return samples


def parse_samples(text: str, name_prefixes: tuple[str, ...]) -> list[Sample]:
    """Returns the samples of one scrape whose metric names start with one of `name_prefixes`."""
    return parse_sample_lines(enumerate(text.splitlines(), 1), name_prefixes)
