"""Exports of AIPerf and of the AgentX harness."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3gate.load.agentx_export import read_export
from scan_samples import CRASH, NAN_TEXT, READY, build_events, get_outcome, scan, scan_content
from support import SHARED, needs_shared

SUMMARY = {"aiperf_version": "1.0.12", "request_count": {"avg": 1}, "error_summary": []}
MISMATCH = SUMMARY | {"osl_mismatch_count": {"avg": 1}}
NO_CONTENT = {"type": "InvalidInferenceResultError", "message": "Invalid inference result"}
PHASE_END = "10:15:00 - NOTICE - Phase profiling (profiling) complete | completed={:,}, cancelled={:,}, errors=0 | \n"
HEALTHY_LOG = PHASE_END.format(1, 0)


def build_server_metrics(corrupted_count):
    counter = {"type": "counter", "series": [{"labels": {"engine": "0"}, "stats": {"total": corrupted_count}}]}
    return {"aiperf_version": "1.0.12", "metrics": {"vllm:corrupted_requests": counter}}


def build_raw_record(text="fine", token_count=2, **fields):
    events = build_events(text, token_count=token_count)
    return {
        "metadata": {"x_request_id": "1", "benchmark_phase": "warmup"},
        "status": 200,
        "payload": {"stream": True, "ignore_eos": True, "max_completion_tokens": token_count},
        "responses": [{"packets": [{"name": "data", "value": event}]} for event in events],
        **fields,
    }


def write_export(directory, record, summary=SUMMARY, log=HEALTHY_LOG):
    (directory / "logs").mkdir(exist_ok=True)
    (directory / "logs" / "aiperf.log").write_text(log)
    (directory / "profile_export_raw.jsonl").write_text(json.dumps(record) + "\n")
    (directory / "profile_export_aiperf.json").write_text(json.dumps(summary))
    (directory / "inputs.json").write_text('{"data": [{"content": "Fix this error."}]}')
    return directory


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (SUMMARY, "PASS"),
        (SUMMARY | {"error_request_count": {"avg": 1}}, "serving_error"),
        (SUMMARY | {"was_cancelled": True}, "INCONCLUSIVE"),
        (MISMATCH | {"input_config": {"extra": {}}}, "PASS"),
        (MISMATCH | {"input_config": {"extra": {"ignore_eos": True}}}, "serving_error"),
        (build_server_metrics(0), "PASS"),
        (build_server_metrics(3), "nonfinite"),
    ],
)
def test_summary_and_metrics_exports(tmp_path, document, expected, indent):
    assert get_outcome(scan_content(tmp_path, json.dumps(document, indent=indent), "export.json")) == expected


@given(st.integers(1, 10**7), st.integers(0, 10**4))
def test_the_harness_log_has_thousands_separators(tmp_path_factory, completed_count, cancelled_count):
    directory = tmp_path_factory.getbasetemp() / "export"
    directory.mkdir(exist_ok=True)
    report = scan(write_export(directory, build_raw_record(), log=PHASE_END.format(completed_count, cancelled_count)))
    assert (sum(finding.count for finding in report.findings), report.incomplete) == (cancelled_count, [])
    assert bool(scan(directory / "logs").findings) == bool(cancelled_count)


@pytest.mark.parametrize("name", ["server.log", "logs/worker.log"])
def test_logs_beside_an_export_are_scanned(tmp_path, name):
    write_export(tmp_path, build_raw_record())
    for log, expected in ((READY, "PASS"), (CRASH, "serving_error")):
        (tmp_path / name).write_text(log)
        assert get_outcome(scan(tmp_path)) == expected


def test_a_raw_export_with_missing_records_does_not_pass(tmp_path):
    summary = SUMMARY | {"request_count": {"avg": 2}}
    assert get_outcome(scan(write_export(tmp_path, build_raw_record(), summary))) == "INCONCLUSIVE"


@pytest.mark.parametrize(("token_count", "expected"), [(1, "PASS"), (2, "serving_error")])
def test_only_a_single_token_may_have_no_text(tmp_path, token_count, expected):
    summary = SUMMARY | {"error_summary": [{"error_details": NO_CONTENT, "count": 1}]}
    write_export(tmp_path, build_raw_record("", token_count, error=NO_CONTENT), summary)
    assert get_outcome(scan(tmp_path)) == expected
    ((_, record),) = read_export(tmp_path / "profile_export_raw.jsonl")
    assert record.failed == (expected != "PASS")


def test_a_cancelled_request_still_shows_nonfinite_output(tmp_path):
    metadata = {"x_request_id": "1", "was_cancelled": True}
    assert get_outcome(scan_content(tmp_path, json.dumps(build_raw_record(NAN_TEXT, metadata=metadata)))) == "nonfinite"


@needs_shared
def test_real_harness_export(tmp_path):
    export_directory = SHARED / "agentx_export"
    symptoms_by_request = json.loads((export_directory / "symptoms.json").read_text())
    kinds_by_symptom = {
        "healthy": [],
        "talks_about_nan": [],
        "nul_run": ["nonfinite"],
        "bang_run": ["nonfinite"],
        "null_logprob": ["nonfinite"],
    }
    for line in (export_directory / "profile_export_raw.jsonl").read_text().splitlines():
        symptom = symptoms_by_request[json.loads(line)["metadata"]["x_request_id"]]
        kinds = [finding.kind for finding in scan_content(tmp_path, line, "one.jsonl").findings]
        assert kinds == kinds_by_symptom.get(symptom, ["serving_error"])
    for name, expected_count in (("", 8), ("profile_export.jsonl", 5), ("profile_export_aiperf.json", 3)):
        assert sum(finding.count for finding in scan(export_directory / name).findings) == expected_count
