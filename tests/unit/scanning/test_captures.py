"""Captures of curl, and files that mix responses, metrics and log lines."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3gate.scanning.streams import HEAD_BYTES
from m3gate.system.outcome import Verdict
from scan_samples import (
    CRASH,
    NAN_TEXT,
    READY,
    build_completion,
    build_events,
    format_stream,
    get_outcome,
    scan,
    scan_content,
)
from support import SHARED, needs_shared, run_cli

CURL_VERBOSE = (
    "*   Trying [::1]:80...\n* connect to ::1 port 80 failed: Connection refused\n> POST /v1/completions HTTP/1.1\n"
    "> Accept: */*\n>\n} [70 bytes data]\n< HTTP/1.1 200 OK\n< content-type: application/json\n< \n{ [5 bytes data]\n"
)
PROGRESS_METER = "\r100   607    0   439  100   168  43392  16605 --:--:--  0:00:01 --:--:-- 60700"
CURL_PROGRESS = [
    PROGRESS_METER,
    "{ [9 bytes data]\n",
    f"{PROGRESS_METER}\n* Connection #0 to host localhost left intact\n",
]
HEALTH = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"
JSON_HEADERS = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n"
PREAMBLES = [
    ": ping\n\n",
    "# a test of error handling\n",
    "event: message\n",
    "Sat Jan 9\n",
    "$ curl -s localhost\n",
    "  % Total    % Received % Xferd\n\r  0     0    0  12k --:--:-- --:--:--     0",
    HEALTH,
    READY,
    READY * (HEAD_BYTES // len(READY) + 1),
]
HEADERS = [
    "",
    CURL_VERBOSE,
    JSON_HEADERS,
    CURL_VERBOSE + JSON_HEADERS,
    "HTTP/1.1 100 Continue\n\nHTTP/2 307\nlocation: /a\n\nHTTP/2 200\n\n",
]
BODIES = {
    "stream": lambda text: format_stream(build_events(text)),
    "non_streamed": build_completion,
    "indented": lambda text: build_completion(text, indent=2),
    "list": lambda text: f"[{build_completion()},\n{build_completion(text)}]",
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("captures")


@given(
    preamble=st.sampled_from(PREAMBLES),
    headers=st.sampled_from(HEADERS),
    body_kind=st.sampled_from(list(BODIES)),
    trailer=st.sampled_from(["", "* Connection #0 left intact\n", HEALTH, build_completion()]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_no_surrounding_text_changes_the_outcome(directory, preamble, headers, body_kind, trailer, newline):
    for text, expected in (("fine", "PASS"), (NAN_TEXT, "nonfinite")):
        content = preamble + headers + BODIES[body_kind](text) + trailer
        content = content.replace("\r\n", "\n").replace("\n", newline)
        assert get_outcome(scan_content(directory, content)) == expected


@pytest.mark.parametrize("prefix", ["2027-01-09T10:00:00.1Z ", " 3: ", "client-1  | "])
def test_a_line_prefix_does_not_change_the_outcome(tmp_path, prefix):
    for text, expected in (("fine", "PASS"), (NAN_TEXT, "nonfinite")):
        lines = format_stream(build_events(text)).splitlines(keepends=True)
        assert get_outcome(scan_content(tmp_path, "".join(prefix + line for line in lines))) == expected


@given(st.integers(1, len(format_stream(build_events()).strip()) - 1))
def test_a_truncated_stream_never_passes(directory, length):
    assert get_outcome(scan_content(directory, format_stream(build_events())[:length])) != "PASS"


@given(st.integers(0, 400), st.sampled_from(CURL_PROGRESS), st.sampled_from(["stream", "non_streamed"]))
def test_curls_progress_output_may_interrupt_the_body(directory, offset, progress, body_kind):
    for text, expected in (("fine", "PASS"), (NAN_TEXT, "nonfinite")):
        body = BODIES[body_kind](text)
        content = CURL_VERBOSE + body[:offset] + progress + body[offset:]
        assert get_outcome(scan_content(directory, content)) == expected


def test_a_finding_has_the_line_number_of_its_event(tmp_path):
    report = scan_content(tmp_path, READY + format_stream(build_events(NAN_TEXT)) + CRASH)
    assert {(finding.kind, finding.line) for finding in report.findings} == {("nonfinite", 4), ("serving_error", 10)}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEALTH, "PASS"),
        (JSON_HEADERS + '{"status": "ok"}', "PASS"),
        (JSON_HEADERS + '{"object": "list", "data": [{"id": "m3"}]}', "PASS"),
        (READY + f"INFO [request_logger.py:5] prompt: {build_completion(NAN_TEXT)}\n", "PASS"),
        (HEALTH + CRASH, "serving_error"),
        ("HTTP/1.1 200 OK\n" + CRASH, "serving_error"),
        (build_completion() + "\n" + CRASH, "serving_error"),
        (build_completion()[:-9], "serving_error"),
        (format_stream(build_events()[:2] + build_events(response_id="b")), "serving_error"),
        ("event: error\n" + format_stream(build_events()), "serving_error"),
        ("HTTP/1.1 200 OK\ncontent-type: text/event-stream\n\n", "serving_error"),
        ("HTTP/1.1 307 Temporary Redirect\nlocation: /a\n\n", "serving_error"),
        (HEALTH + "> POST /v1/completions HTTP/1.1\n>\n", "serving_error"),
        (build_completion() + "\ncurl: (52) Empty reply from server\n", "serving_error"),
        ('HTTP/1.1 400 Bad\n\n{\n "message": "Out of range float values"\n}', "nonfinite"),
        ('Sat Jan 9\ntrtllm_request_error_total{code="500"} 7.0\n', "serving_error"),
        ('http_requests_total{handler="/v1/completions",status="5xx"} 2.0\n', "serving_error"),
        ('vllm:corrupted_requests_total 0\nhttp_requests_total{handler="/health",status="5xx"} 2.0\n', "PASS"),
        ("vllm:corrupted_requests_total NaN\n", "INCONCLUSIVE"),
        (JSON_HEADERS, "INCONCLUSIVE"),
        (json.dumps({"time": "t", "log": build_completion(NAN_TEXT)}), "INCONCLUSIVE"),
        ("HTTP/1.1 200 OK\ncontent-type: text/html\n\n<html>Sign in</html>", "INCONCLUSIVE"),
        (format_stream(['{"text": "a"}', "[DONE]"]), "INCONCLUSIVE"),
        (build_completion() + '\n{"unknown": 1}', "INCONCLUSIVE"),
        ("The quick brown fox.\n", "INCONCLUSIVE"),
        (READY.encode() * 99 + CRASH.encode("utf-16-le"), "INCONCLUSIVE"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_capture_outcomes(tmp_path, content, expected):
    assert get_outcome(scan_content(tmp_path, content)) == expected


@pytest.mark.parametrize(("level", "expected"), [("info", "PASS"), ("error", "serving_error")])
def test_json_lines_log(tmp_path, level, expected):
    records = [{"log": READY, "time": "t"}, {"levelname": level, "message": "step 7"}]
    assert get_outcome(scan_content(tmp_path, "\n".join(map(json.dumps, records)))) == expected


def test_a_capture_is_read_from_a_pipe():
    assert run_cli("scan", "/dev/stdin", input=": ping\n\n" + format_stream(build_events(NAN_TEXT))).returncode == 1


CAPTURES = {
    "healthy/*.http healthy/*.sse healthy/server.log nan/health.http nan_default/server.log": set(),
    "stride/chat.sse stride/long_batch.http stride/metrics_excerpt.txt stride/server.log": set(),
    "nan/c* nan/metrics_excerpt.txt nan/server.log nan_default/chat.sse": {"nonfinite"},
    "crash/* nan_raise/chat.sse": {"serving_error"},
    "nan_raise/server.log": {"nonfinite", "serving_error"},
}


@needs_shared
@pytest.mark.parametrize(
    ("pattern", "kinds"), [(pattern, kinds) for group, kinds in CAPTURES.items() for pattern in group.split()]
)
def test_real_captures(pattern, kinds):
    paths = list((SHARED / "captures").glob(pattern))
    assert paths
    for path in paths:
        report = scan(path)
        assert {finding.kind for finding in report.findings} == kinds, path
        assert kinds or report.verdict == Verdict.PASS
