"""The probe against servers that lack a capability or sample wrongly, and the retry of a start."""

import json
import os
import subprocess

import pytest

from m3gate.serving.server import wait_until_ready
from m3gate.system.processes import supervise_process
from m3gate.system.progress import Progress


@pytest.mark.parametrize(
    ("baseline_fault", "candidate_fault", "verdict", "reason"),
    [
        ("", "", "PASS", "cross-scoring"),
        ("", "no_scoring", "PASS", "cross-scoring"),
        ("", "no_logprobs", "PASS", "cross-scoring"),
        ("", "uniform_sampler", "FAIL", "the candidate's tokens a mean logprob of"),
        ("no_scoring", "", "INCONCLUSIVE", "the baseline's server cannot score tokens"),
        ("", "no_token_ids", "INCONCLUSIVE", "the candidate's server returns no token ids"),
        ("", "chat_only", "INCONCLUSIVE", "/v1/completions answered with status 404"),
        ("", "nan_scores_400", "FAIL", "nonfinite"),
        ("", "nan_scores", "FAIL", "nonfinite"),
        ("", "null_scores", "FAIL", "nonfinite"),
        ("", "scoring_500", "FAIL", "HTTP status 500"),
        ("nan_scores_400", "", "INCONCLUSIVE", "baseline: nonfinite"),
    ],
)
def test_probe_verdict(gate, baseline_fault, candidate_fault, verdict, reason):
    gate.configure(pairs=1, probe={"requests": 4, "new_tokens": 16, "longest_prompt": 256})
    gate.inject_fault("baseline", baseline_fault)
    gate.inject_fault("candidate", candidate_fault)
    judgement = gate.run_pair("preflight")
    assert judgement.verdict == verdict, judgement.reasons
    assert reason in judgement.reasons[0]


def test_a_start_that_times_out_once_is_retried_after_the_other_arm(gate):
    gate.configure(pairs=1, probe={"requests": 2, "new_tokens": 16, "longest_prompt": 256})
    gate.inject_fault("candidate", "first_start_hangs")
    judgement = gate.run_pair("preflight")
    assert judgement.verdict == "PASS", judgement.reasons
    assert json.loads((gate.results / "pairs/preflight-0/pair.json").read_text())["order"] == ["baseline", "candidate"]
    assert (gate.results / "pairs/preflight-0/candidate-timeout.log").exists()


@pytest.mark.parametrize(("baseline_fault", "verdict"), [("", "FAIL"), ("start_hangs", "INCONCLUSIVE")])
def test_a_recurring_start_timeout_blames_the_candidate_only_if_the_baseline_starts(gate, baseline_fault, verdict):
    gate.configure(pairs=1, probe={"requests": 2, "new_tokens": 16, "longest_prompt": 256})
    gate.inject_fault("baseline", baseline_fault)
    gate.inject_fault("candidate", "start_hangs")
    assert gate.run_pair("preflight").verdict == verdict
    assert len(gate.servers) == (4 if baseline_fault else 3)


def test_waiting_for_a_server_ends_at_the_timeout():
    with supervise_process(["sleep", "600"], os.environ, subprocess.DEVNULL) as child:
        assert not wait_until_ready(child, lambda timeout_s: False, 0.1, Progress("test"))
        assert child.returncode is None
