"""Phases, restarts and the grouping of lines in server logs."""

import io

import pytest

from m3gate.client.records import ServerRecord
from m3gate.scanning import log_lines
from m3gate.scanning.findings import FindingCollector, ScanReport
from m3gate.scanning.log_rules import load_rules
from m3gate.scanning.logs import scan_log
from scan_samples import (
    ERROR_LINE,
    NAN_LINE,
    READY,
    SGLANG_PREFIX,
    STATS_LINE,
    STOPPING,
    WARNING_PREFIX,
    get_outcome,
    list_findings,
    scan_content,
)

TIMESTAMP = "[2027-01-04 15:58:59] "
BANNER = "INFO non-default args: {'port': 8000}\n"
EXCEPTION = "Traceback (most recent call last):\nValueError: no such head\n"
WARMUP_COMPLETE = "The server is fired up and ready to roll!\n"
MANY_STATS_LINES = STATS_LINE * 200
HEALTH_503_LINES = [
    'INFO:     127.0.0.1:7 - "GET /health HTTP/1.1" 503 Service Unavailable\n',
    '127.0.0.1 - - [09/Jan/2027 10:00:00] "GET /v2/up?deep=1 HTTP/1.1" 503 -\n',
    "INFO path=/live status=503\n",
]
HEALTH_503 = HEALTH_503_LINES[0]


def format_traceback(exception_line):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 3, in step', "    run()", exception_line]
    return "".join(f"(EngineCore pid=7) ERROR 01-01 00:00:01 [core.py:9] {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (ERROR_LINE + READY + STATS_LINE + STOPPING + ERROR_LINE, []),
        (READY + ERROR_LINE + STOPPING, [("serving_error", 2, 1)]),
        (ERROR_LINE, [("serving_error", 1, 1)]),
        (ERROR_LINE + STOPPING, [("serving_error", 1, 1)]),
        (NAN_LINE + READY, [("nonfinite", 1, 1)]),
        (READY + STOPPING + "CUDA error: an illegal memory access was encountered\n", [("serving_error", 3, 1)]),
        (f"{TIMESTAMP}{READY}{HEALTH_503}{TIMESTAMP}The server is fired up and ready to roll!\n", []),
        (f"{TIMESTAMP}{READY}{HEALTH_503}", [("serving_error", 2, 1)]),
        (f"{SGLANG_PREFIX}The copy failed\n{WARNING_PREFIX}Worker 3 is unresponsive\n{READY}", []),
        (f"{READY}{TIMESTAMP}SIGTERM received while health check failed\n", [("serving_error", 2, 1)]),
        (READY + "KeyError: 7\nDuring handling of the above exception, more\n", [("serving_error", 2, 1)]),
        (READY + STOPPING + READY + ERROR_LINE, [("serving_error", 4, 1)]),
        (READY + (format_traceback("KeyError: 12") + STATS_LINE) * 3, [("serving_error", 5, 3)]),
        (READY + format_traceback(NAN_LINE.strip()), [("nonfinite", 5, 1)]),
        (
            READY + "INFO [request_logger.py:5] prompt: 'shutdown triggered. NaN detected'\n" + ERROR_LINE,
            [("serving_error", 3, 1)],
        ),
    ],
    ids=lambda value: None if isinstance(value, list) else "log",
)
def test_phases_and_grouping(scan_log_text, log, expected):
    assert list_findings(scan_log_text(log)) == expected


@pytest.mark.parametrize("chunk_bytes", [200, 1 << 20])
@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (READY + STOPPING + "INFO starting resource teardown\n" + EXCEPTION, "PASS"),
        (BANNER + READY + STOPPING + EXCEPTION + BANNER + EXCEPTION + READY, "PASS"),
        (BANNER + EXCEPTION + READY, "PASS"),
        (READY + STOPPING + MANY_STATS_LINES + BANNER + MANY_STATS_LINES + EXCEPTION, "serving_error"),
        (READY + STOPPING + "Restarting the server\n" + EXCEPTION, "serving_error"),
        (READY + STOPPING + "(APIServer pid=9) ValueError: no such head\n", "serving_error"),
        (READY + STOPPING + "OSError: [Errno 98] Address already in use\n", "serving_error"),
        (BANNER + MANY_STATS_LINES + EXCEPTION + MANY_STATS_LINES + BANNER + MANY_STATS_LINES + READY, "serving_error"),
        (READY + HEALTH_503 + BANNER + READY, "serving_error"),
    ],
    ids=lambda value: value if len(value) < 20 else "log",
)
def test_restarts(tmp_path, monkeypatch, log, expected, chunk_bytes):
    monkeypatch.setattr(log_lines, "CHUNK_BYTES", chunk_bytes)
    assert get_outcome(scan_content(tmp_path, log)) == expected


@pytest.mark.parametrize("health_line", HEALTH_503_LINES)
def test_503s_count_unless_the_server_becomes_ready(tmp_path, health_line):
    assert get_outcome(scan_content(tmp_path, health_line * 500 + READY)) == "PASS"
    assert [finding.count for finding in scan_content(tmp_path, health_line * 500).findings] == [500]
    assert get_outcome(scan_content(tmp_path, READY + health_line)) == "serving_error"


def test_503s_during_sglangs_warmup(tmp_path):
    assert get_outcome(scan_content(tmp_path, READY + HEALTH_503 * 500 + WARMUP_COMPLETE)) == "PASS"
    assert get_outcome(scan_content(tmp_path, WARMUP_COMPLETE + HEALTH_503 + WARMUP_COMPLETE)) == "serving_error"


@pytest.mark.parametrize(("later_line_count", "expected"), [(0, "PASS"), (1, "serving_error")])
def test_503s_before_the_recorded_ready_offset(tmp_path, later_line_count, expected):
    health_line = HEALTH_503_LINES[1].encode()
    server_record = ServerRecord(command=[], host="", start_s=1, ready_offset=len(health_line) * 500)
    report = ScanReport()
    scan_log(
        FindingCollector(report, tmp_path),
        io.BytesIO(health_line * (500 + later_line_count)),
        load_rules(),
        server_record,
    )
    assert get_outcome(report) == expected


def test_a_benchmarks_failures_count_after_the_server_stopped(tmp_path):
    assert get_outcome(scan_content(tmp_path, READY + STOPPING + "Failed requests:     3\n")) == "serving_error"
