"""Encodings, chunk boundaries and long lines."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3gate.scanning import log_lines
from m3gate.system.outcome import Verdict
from scan_samples import (
    ERROR_LINE,
    NAN_LINE,
    READY,
    STATS_LINE,
    WARNING_PREFIX,
    get_outcome,
    list_findings,
    scan_content,
)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        lambda text: text.replace("ERROR", "\x1b[31mERROR\x1b[0m").encode(),
        lambda text: "".join(f" 3: {line}" for line in text.splitlines(keepends=True)).encode(),
        lambda text: text.rstrip().encode().replace(b"Running", b"\xff\x00\xfe"),
        lambda text: text.replace("\n", "\r").encode(),
    ],
    ids=["gzip", "windows", "color", "slurm", "binary", "carriage_returns"],
)
def test_encoding_does_not_change_the_findings(scan_log_text, encode):
    assert list_findings(scan_log_text(encode(READY + STATS_LINE + ERROR_LINE))) == [("serving_error", 3, 1)]


@given(st.integers(0, 40), st.integers(0, 9000), st.integers(0, 9000), st.sampled_from([97, 1000, 5000]))
def test_findings_survive_chunk_boundaries_and_long_lines(
    scan_log_text, line_count, prefix_length, suffix_length, chunk_bytes
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_lines, "CHUNK_BYTES", chunk_bytes)
        report = scan_log_text(
            STATS_LINE * line_count + "x" * prefix_length + " NaN detected " + "x" * suffix_length + "\n" + STATS_LINE
        )
    assert list_findings(report) == [("nonfinite", line_count + 1, 1)]
    assert "NaN detected" in report.findings[0].excerpt


def test_line_numbers_are_correct_across_chunks_and_ansi_escapes(scan_log_text, monkeypatch):
    monkeypatch.setattr(log_lines, "CHUNK_BYTES", 300)
    colored = "".join(f"\x1b[3{color}m{letter}" for color, letter in enumerate("Killed")) + "\n"
    report = scan_log_text(READY + STATS_LINE * 100 + NAN_LINE + STATS_LINE * 100 + colored + STATS_LINE * 100)
    assert list_findings(report) == [("nonfinite", 102, 1), ("serving_error", 203, 1)]


def test_an_echoed_prompt_longer_than_a_chunk_is_harmless(scan_log_text):
    assert scan_log_text("Receive: obj=" + "x" * 3_000_000 + " NaN detected\n").verdict == Verdict.PASS


def test_the_level_of_a_long_line_suppresses_only_trouble_rules(scan_log_text):
    line_prefix = READY + WARNING_PREFIX + "x " * 5000
    assert scan_log_text(line_prefix + "the copy failed\n").verdict == Verdict.PASS
    assert scan_log_text(line_prefix + "worker 3 is dead\n").verdict == Verdict.FAIL


def test_no_break_spaces_match_as_spaces(tmp_path):
    assert get_outcome(scan_content(tmp_path, READY + "Segmentation\N{NO-BREAK SPACE}fault\n")) == "serving_error"
