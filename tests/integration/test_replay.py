"""The replayer against a server with injected faults."""

import signal
import subprocess
import sys
import time

import pytest

from fake_server import FakeServer
from m3gate.client.endpoint import Endpoint
from m3gate.client.records import RequestPhase, read_records
from m3gate.config.schema import Profile
from m3gate.load.standalone import replay_to_directory
from m3gate.system.outcome import InputError, Verdict
from scan_samples import scan
from support import request, run_cli, run_cli_json, write_trace

DEFAULT_SETTINGS = {"duration_s": 0.3, "max_context": 2048, "max_output": 10, "max_think_s": 0.01, "concurrency": 2}


@pytest.fixture
def replay(tmp_path, tokenizer_file):
    def replay_and_scan(server, seed=0, model="m3", run_name="run", **overrides):
        profile = Profile(**DEFAULT_SETTINGS | overrides)
        with server.running() as url:
            endpoint = Endpoint(url, model, "OPENAI_API_KEY")
            replay_to_directory(endpoint, str(tokenizer_file), profile, seed, tmp_path / run_name)
        return scan(tmp_path / run_name)

    return replay_and_scan


@pytest.mark.parametrize("fault", [None, "talks_about_nan"])
def test_valid_responses_pass(replay, fault):
    assert replay(FakeServer(fault)).verdict == Verdict.PASS


@pytest.mark.parametrize("fault", ["nul", "null_logprob", "bare_nan", "floor_logprob", "counter"])
def test_nonfinite_responses_are_found(replay, fault):
    assert {finding.kind for finding in replay(FakeServer(fault)).findings} == {"nonfinite"}


@pytest.mark.parametrize(
    "fault",
    ["http_500", "error_event", "cut", "no_done", "reset", "abort", "too_short", "no_usage", "bad_sum", "empty"],
)
def test_serving_errors_are_found(replay, fault):
    assert {finding.kind for finding in replay(FakeServer(fault)).findings} == {"serving_error"}


def test_keep_alive_comments_do_not_reset_the_stall_timeout(replay):
    assert "no token for 0.3 s" in replay(FakeServer("hang"), stall_timeout_s=0.3).findings[0].excerpt


def test_corrupted_requests_before_the_run_are_ignored(replay):
    assert replay(FakeServer(corrupted=7)).verdict == Verdict.PASS


def test_a_failing_server_stops_the_run_early(replay):
    report = replay(FakeServer("http_500"), start_range=(0, 0), warmup_requests=0, duration_s=3600)
    assert any("stopped early, as 8 requests in a row failed" in note for note in report.incomplete)


def test_one_seed_gives_the_same_request_bodies_at_any_speed(replay, tmp_path):
    digests = {}
    for name, seed, token_s in (("fast", 1, 0.001), ("slow", 1, 0.01), ("other_seed", 2, 0.001)):
        replay(FakeServer(token_s=token_s), seed=seed, run_name=name, warmup_requests=2)
        records = read_records(tmp_path / name / "requests.jsonl")
        digests[name] = {(record.id, record.phase): record.body_sha256 for _, record in records}
    common_keys = digests["fast"].keys() & digests["slow"].keys()
    assert len(common_keys) >= 4
    assert all(digests["fast"][key] == digests["slow"][key] for key in common_keys)
    assert set(digests["fast"].values()).isdisjoint(digests["other_seed"].values())


def test_requests_set_no_sampling_parameters(replay):
    server = FakeServer()
    replay(server)
    expected_keys = {"model", "messages", "stream", "stream_options", "ignore_eos", "max_completion_tokens"}
    assert all(entry["body"].keys() == expected_keys for entry in server.seen)
    warmup_bodies = [entry["body"] for entry in server.seen if entry["id"].startswith(RequestPhase.WARMUP)]
    assert {body["max_completion_tokens"] for body in warmup_bodies} == {1}


def test_the_parent_waits_for_its_subagent_and_idle_time_is_capped(replay, tmp_path):
    subagent = {"type": "subagent", "t": 1, "agent_id": "a", "requests": [request(0, [9]), request(5000, [9, 10])]}
    trace = write_trace(tmp_path / "t.json", [request(0, [1]), subagent, request(2, [1, 2]), request(9000, [1, 2, 3])])
    overrides = {"start_range": (0, 0), "max_think_s": None, "system_idle_cap_s": 0.02, "concurrency": 1}
    for duration_s in (1, 4, 16, 64):  # a slow machine needs longer to replay the whole trace
        server = FakeServer()
        replay(server, traces=[trace], duration_s=duration_s, run_name=str(duration_s), **overrides)
        requests = {entry["id"].removeprefix("profile-0.0."): entry for entry in server.seen}
        if "0.2" in requests:
            break
    assert requests["0.0"]["end"] <= requests["1.0"]["start"]
    assert requests["0.1"]["start"] < requests["1.1"]["start"]
    assert requests["1.1"]["end"] <= requests["0.2"]["start"]


def test_the_api_key_reaches_the_server_and_not_the_results(replay, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    assert "Bearer [API key]" in replay(FakeServer("http_500")).findings[0].excerpt
    assert not any(b"very-secret" in path.read_bytes() for path in (tmp_path / "run").iterdir())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"model": "m4"}, "serves m3, not m4"), ({"max_context": 200_000}, "takes 100000 tokens")],
)
def test_a_wrong_model_or_context_length_is_bad_input(replay, overrides, message):
    with pytest.raises(InputError, match=message):
        replay(FakeServer(), **overrides)


@pytest.mark.slow
def test_the_command_rejects_a_used_directory_and_an_unreachable_url(tmp_path, tokenizer_file):
    trace = write_trace(tmp_path / "t.json", [request(0, [1]), request(1, [1, 2])])
    arguments = ["replay", trace, "--model=m3", f"--tokenizer={tokenizer_file}", "--duration=0.3", "--max-think=0"]
    with FakeServer().running() as url:
        status, result = run_cli_json(*arguments, f"--url={url}/v1", f"--out={tmp_path / 'run'}")
        rerun = run_cli(*arguments, f"--url={url}", f"--out={tmp_path / 'run'}")
    unreachable = run_cli(*arguments, f"--url={url}", f"--out={tmp_path / 'new'}")
    assert (status, result["findings"]) == (0, [])
    assert result["requests"] == len((tmp_path / "run" / "requests.jsonl").read_text().splitlines()) > 0
    assert (rerun.returncode, unreachable.returncode) == (2, 2)
    assert "is not empty" in rerun.stderr
    assert "does not answer" in unreachable.stderr


def test_sigint_keeps_the_records_and_does_not_pass(tmp_path, tokenizer_file):
    trace = write_trace(tmp_path / "t.json", [request(0, [1]), request(1, [1, 2])])
    server = FakeServer()
    with server.running() as url:
        options = [f"--url={url}", "--model=m3", f"--tokenizer={tokenizer_file}", "--max-think=0", "--out=run"]
        with subprocess.Popen([sys.executable, "-m", "m3gate", "replay", trace, *options], cwd=tmp_path) as process:
            while len(server.seen) < 20 and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
    assert process.returncode == 3
    assert len(list(read_records(tmp_path / "run" / "requests.jsonl"))) >= 10
