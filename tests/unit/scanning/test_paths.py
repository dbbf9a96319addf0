"""Format detection, directories, and the `scan` command."""

import gzip
import os
import random

import pytest

from m3gate.system.outcome import InputError, Verdict
from scan_samples import CRASH, ERROR_LINE, NAN_LINE, READY, STATS_LINE, get_outcome, scan, scan_content
from support import SHARED, needs_shared, run_cli, run_cli_json


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("other.json", '{"results": [{"passed": false}]}'),
        ("generate.http", 'HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n{"output_ids": [0, 0, 0]}'),
        ("list.txt", '[\n {"a": 1}\n]'),
        ("commented.json", '# a result\n{"a": 1}'),
        ("empty_list.json", "[]"),
        ("numbers.json", "[1, 2]"),
        ("truncated.json", '{"a": [1,\n2'),
        ("deep.json", '{"a":' * 200_000),
        ("table.csv", "a,b\n1,2\n"),
        ("junit.txt", '<?xml version="1.0"?><testsuites/>'),
        ("wide.log", CRASH.encode("utf-16-le")),
        ("random.log", random.Random(0).randbytes(4096)),
        ("server.log.zst", b"\x28\xb5\x2f\xfd" + b"a" * 99),
    ],
    ids=lambda value: str(value[:20]),
)
def test_an_unsupported_format_is_rejected_with_the_file_name(tmp_path, name, content):
    with pytest.raises(InputError, match=name):
        scan_content(tmp_path, content, name)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("notes.md", b"An error", "PASS"),
        ("shapes.json", b'{"heads": 4}', "PASS"),
        ("other.json", b'{"status": 7}', "INCONCLUSIVE"),
        ("wide.log", CRASH.encode("utf-16"), "INCONCLUSIVE"),
    ],
)
def test_an_unknown_file_in_a_directory_is_reported_and_the_scan_continues(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "z.log").write_text(READY)
    report = scan(tmp_path)
    assert get_outcome(report) == expected
    assert name in str(report.incomplete + report.unchecked)
    (tmp_path / "z.log").write_text(CRASH)
    assert get_outcome(scan(tmp_path)) == "serving_error"


def test_each_argument_must_contain_evidence(tmp_path):
    (tmp_path / "a.log").write_text(READY)
    (tmp_path / "empty").mkdir()
    assert get_outcome(scan(tmp_path / "a.log", tmp_path / "empty")) == "INCONCLUSIVE"


def test_an_excerpt_prints_in_an_ascii_locale():
    result = run_cli("scan", "/dev/stdin", input="\u00eb " + CRASH, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (1, "")


def test_empty_truncated_and_utf16_logs_do_not_pass(scan_log_text):
    assert scan_log_text("\n").verdict == Verdict.INCONCLUSIVE
    assert scan_log_text(gzip.compress(STATS_LINE.encode() * 1000)[:-20]).verdict == Verdict.INCONCLUSIVE
    assert scan_log_text(gzip.compress(b'{"x_request_id": "a')[:-8]).verdict == Verdict.INCONCLUSIVE
    with pytest.raises(InputError, match="UTF-16"):
        scan_log_text(ERROR_LINE.encode("utf-16"))


def test_scan_command_output_and_exit_status(tmp_path):
    (tmp_path / "a.log").write_text(NAN_LINE + "\x1b]0;title\x07 Killed")
    status, result = run_cli_json("scan", tmp_path)
    assert status == 1
    assert result["findings"][0].keys() == {"kind", "path", "line", "excerpt", "count", "rule"}
    assert result["findings"][0]["rule"] == "common.nonfinite_reported"
    assert "\x1b" not in run_cli("scan", tmp_path).stdout
    assert run_cli("scan", tmp_path / "absent").returncode == 2
    assert "Did you mean 'scan'" in run_cli("scna").stderr


@pytest.mark.slow
@needs_shared
def test_model_labelled_files():
    directory = SHARED / "scan_cases"
    for row in (directory / "expected.tsv").read_text().splitlines()[1:]:
        name, command, expected_statuses, _ = row.split("\t")
        assert str(run_cli(command, directory / name).returncode) in expected_statuses.split(","), name
