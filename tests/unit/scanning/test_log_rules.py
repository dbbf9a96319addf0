"""The classification of log lines. All labels are model-labelled."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from m3gate.scanning import rule_files
from m3gate.scanning.log_rules import PRIMARY_CLASSES, SUPPRESSIONS, load_rules
from m3gate.system.outcome import Verdict
from scan_samples import CRASH, READY, SGLANG_PREFIX, WARNING_PREFIX, get_outcome, list_findings, scan_content
from support import SHARED, needs_shared


def find_rule(rule_id):
    """Returns the group that has the rule, and the rule's index in it."""
    rules = load_rules()
    for group in (rules.primary, rules.suppressions, rules.startup):
        for index, rule in enumerate(group.rules):
            if rule.id == rule_id:
                return group, index
    raise KeyError(rule_id)


def is_candidate(rule_id, line):
    group, index = find_rule(rule_id)
    return index in {candidate_index for _, candidate_index in group.prefilter.find_candidates(line)}


ENTRIES = {
    f"{path.stem}.{entry.id}": entry
    for path in rule_files.list_built_in_rule_files()
    for entries in rule_files.read_built_in_entries(path).values()
    for entry in entries
}


def test_rule_ids_are_unique():
    assert sorted(rule.id for rule in rule_files.load_built_in_rules()) == sorted(ENTRIES)


@pytest.mark.parametrize("rule_id", ENTRIES)
def test_rule_examples(rule_id):
    group, index = find_rule(rule_id)
    rule = group.rules[index]
    matching_line = ENTRIES[rule_id].match.encode()
    assert re.search(rule.pattern.encode(), matching_line)
    assert not re.search(rule.pattern.encode(), ENTRIES[rule_id].no_match.encode())
    assert is_candidate(rule_id, matching_line)

    # No rule with a higher priority, and no suppression, may change the class of the example.
    rules = load_rules()
    if rule.rule_class in SUPPRESSIONS:
        assert rules.is_suppressed(matching_line, SUPPRESSIONS[rule.rule_class][0])
    else:
        candidates = rules.add_startup_candidates(matching_line, rules.find_candidates(matching_line))
        matches = rules.classify_line(matching_line, {index for _, index in candidates})
        assert rule.rule_class in [match.rule.rule_class for match in matches]


@pytest.mark.parametrize("rule_id", ENTRIES)
@settings(max_examples=15)
@given(data=st.data())
def test_the_prefilter_reports_every_match_of_a_rule(rule_id, data):
    assert is_candidate(rule_id, data.draw(st.from_regex(ENTRIES[rule_id].pattern.encode())))


def test_each_suppression_covers_all_classes_of_lower_priority():
    for suppressed_classes in SUPPRESSIONS.values():
        assert PRIMARY_CLASSES[-len(suppressed_classes) :] == suppressed_classes


def test_a_finding_names_its_rule(scan_log_text):
    report = scan_log_text(READY + "INFO Corrupted: 2 reqs\n" + CRASH)
    assert [finding.rule_id for finding in report.findings] == ["vllm.corrupted_requests", "common.cuda_fault"]


@pytest.mark.parametrize(
    "line",
    [
        "Memory access fault by GPU node-2 on address 0x1000",
        "free(): invalid size",
        "python[7]: segfault at 7f00 ip 7f01",
        "init.cu:12: non-zero status: 7 no peers",
        "*** SIGSEGV received at time=17 on cpu 2 ***",
        "rank 3 on node n1 exited on signal 9",
        "the launcher saw that 2 ranks exited with non-zero status",
        "[n1:77] *** End of error message ***",
        "gloo recv: Connection closed by peer",
        "n1:7:9 [0] NCCL WARN NET/IB : Got completion with status=12",
        "kernel.py:12:0: error: cannot lower this op",
        "compiler.errors.TooManyRegisters: 300 of 255",
        "INFO launcher: Failed: /src/reduce.cuh:12 'invalid argument'",
        "Assertion error (attention.hpp:12): pages > 0",
        "KeyError:\t7",
        "[2027-01-04 15:58:59 TP3] Pyspy dump for PID 7",
        "[2027-01-04 15:58:59 TP3] Failed to write page 7 to the host cache",
        "E20270104 15:58:59.123456 77 transport.cpp:12] no route",
        "F0104 15:58:59.123456 77 pool.cpp:12] no pages",
        "[2027-01-04 15:58:59 TP3] Lost connection with the prefill instance",
        "[2027-01-04 15:58:59 TP3] Error decoding a batch",
        "[2027-01-04 15:58:59 TP3] retract_decode: aborted request 7",
        "[2027-01-04 15:58:59 TP3] The copy thread crashed",
        "[2027-01-04 15:58:59 TP3] Grammar step failed for req 7",
        "WARNING 01-01 00:00:01 [a.py:9] Request a7 timed out after 480 seconds",
        "WARNING 01-01 00:00:01 [a.py:9] Timed out waiting for a transfer",
        "WARNING 01-01 00:00:01 [a.py:9] No buffer is left; failing the request",
    ],
)
def test_faults_without_an_error_level_are_findings(scan_log_text, line):
    assert list_findings(scan_log_text(f"{READY}{line}\n")) == [("serving_error", 2, 1)]


@pytest.mark.parametrize(
    "line",
    [
        "WARNING 01-01 00:00:01 [usage.py:9] Failed to read the CPU's name",
        "0.01.234 W slot update: failed to reuse the prompt",
        "[2027-01-04 15:58:59 TP3] Failed to find a tuned config, falling back to the default",
        "[2027-01-04 15:58:59 TP3] Decode out of memory happened. #retracted_reqs: 2",
        "WARNING 01-01 00:00:01 [import_utils.py:9] Traceback (most recent call last):",
        "worker finished, exit code: 0",
        "[2027-01-04 15:58:59 TP3] [http_server] Error: Request is disconnected from the client side",
        "[2027-01-04 15:58:59 TP3] Write to the client: Broken pipe",
        "[2027-01-04 15:58:59 TP3] Failed to parse 'x' as a number, treating as string",
        "[2027-01-04 15:58:59 TP3] Failed to close a handle",
        "INFO Request a7 failed (bad request): too long.",
        "INFO Request a7 aborted.",
        "[TensorRT-LLM][ERROR] Received stop request for requestId 7",
        "socket.send() raised exception.",
        "W20270104 15:58:59.123456 77 topology.cpp:12] Failed to open a device",
        "[TRT-LLM] [W] NaNs/Infs have been introduced to KVCache during warmup",
        "probe: has_nan=False nan_count=0 enable_nan=True",
        "No NaN detected in the logits",
        "NaN checks on the logits are enabled",
        "INFO Drafts: 0, acceptance rate: nan, nan, nan",
        "batch done, failed=0, errors: 0, failed reads: 0, timeout=600, --on-failure stop, level='error'",
        "INFO closing connection to a peer",
        f"{SGLANG_PREFIX}Failed to parse the arguments of a tool call: bad JSON",
        f"{SGLANG_PREFIX}Failed to load the JIT norm kernel: no compiler",
        f"{SGLANG_PREFIX}Failed to write metrics: read-only directory",
        f"{SGLANG_PREFIX}Picking another kernel to avoid a SIGSEGV",
    ],
)
def test_recoverable_failures_are_not_findings(scan_log_text, line):
    assert scan_log_text(f"{READY}{line}\n").verdict == Verdict.PASS


@pytest.mark.parametrize(
    "line",
    [
        "Found invalid number (NaN or Inf) in a row",
        "NaN values have been observed",
        "NaN in the draft model logits",
        "layer 3 produces NaNs",
        "attention output is not finite",
        "probe: has_nan=True",
        "probe: nan_count: 12",
        "tensor([nan, nan, nan])",
        "step 4: mean=nan",
        "step 4: absmax=inf",
        "probe: out.isnan: True",
        "probe: has_inf=True",
        "probe: isfinite=False",
        "tensor([0.1250, nan, 0.5000])",
        "hidden_states NaN past the router",
        "AssertionError: the residual isnan",
        "ValueError: the scales must be finite",
    ],
)
def test_nonfinite_values_are_findings_before_readiness(scan_log_text, line):
    assert list_findings(scan_log_text(f"{line}\n{READY}")) == [("nonfinite", 1, 1)]


@pytest.mark.parametrize(
    "message",
    [
        "Worker 3 is unresponsive",
        "The engine is already dead",
        "Marking peer 10.0.0.2 as dead",
        "Losing connection to the decode side",
        "Request cmpl-7f failed",
        "The handshake with rank 2 timed out",
        "Page load failed for req 7",
        "Dropping 2 queued requests",
        "Aborted the request due to OOM",
        "Freeing expired KV blocks",
        "Removing dead worker 3",
        "Sending to 10.0.0.2 failed (code 7)",
        "The read gave OSError: no route",
    ],
)
def test_a_loss_counts_at_any_level_unless_the_engine_recovers(scan_log_text, message):
    assert list_findings(scan_log_text(f"{READY}{WARNING_PREFIX}{message}\n")) == [("serving_error", 2, 1)]
    assert list_findings(scan_log_text(f"{READY}{WARNING_PREFIX}{message}; retrying\n")) == []


@pytest.mark.parametrize(
    "message",
    [
        "The page copy failed",
        "Relay 3 read error",
        "combine receiver timeout, channel: 3",
        "Could not reach the other side",
        "Not enough host memory",
        "Page count mismatch",
        "The step failed: the handle was closed by the profiler",
    ],
)
def test_trouble_rules_apply_only_to_lines_without_a_level(scan_log_text, message):
    assert list_findings(scan_log_text(f"{READY}{SGLANG_PREFIX}{message}\n")) == [("serving_error", 2, 1)]
    assert list_findings(scan_log_text(f"{READY}{WARNING_PREFIX}{message}\n")) == []
    assert list_findings(scan_log_text(f"{READY}{SGLANG_PREFIX}{message}, falling back\n")) == []


@pytest.mark.parametrize(
    "line",
    [
        "ERROR 01-01 00:00:01 [a.py:9] The step is lost; retrying",
        "[rank0]: RuntimeError: no fallback exists",
        f"{WARNING_PREFIX}Worker 3 died; continuing without it",
        f"{WARNING_PREFIX}NaN detected, falling back to token 0",
        f"{SGLANG_PREFIX}CUDA out of memory. Lower the batch to avoid this error",
    ],
)
def test_recovered_rules_do_not_suppress_errors(scan_log_text, line):
    assert scan_log_text(f"{READY}{line}\n").verdict == Verdict.FAIL


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "[10:00:00,143 E 7 7] Failed to establish connection to the event+metrics exporter agent. RpcError: x",
            "PASS",
        ),
        ("Export metrics to agent failed: IOError: 14", "PASS"),
        ("ERROR services.py:9 -- Failed to start the dashboard", "PASS"),
        ("ERROR Failed to export traces to localhost:4317, error code: UNAVAILABLE", "PASS"),
        ('failed to execute:clang++ -mllvm -flag -x hip -c /dev/null -o "/dev/null"', "PASS"),
        ("failed to execute:clang++ -x hip -c attention.cu -o attention.o", "serving_error"),
        ("[10:00:00,143 E 7 7] (raylet) The raylet exited because the metrics agent failed", "serving_error"),
        ("Export metrics to agent failed: " + CRASH, "serving_error"),
    ],
)
def test_auxiliary_service_errors(tmp_path, line, expected):
    assert get_outcome(scan_content(tmp_path, f"{READY}{line}\n")) == expected


@needs_shared
def test_model_labelled_logs(scan_log_text):
    misclassified = []
    for line in (SHARED / "log_cases.jsonl").read_text().splitlines():
        case = json.loads(line)
        kinds = {finding.kind for finding in scan_log_text(case["text"]).findings}
        if min(kinds, default="benign") != case["label"]:  # "nonfinite" sorts before "serving_error"
            misclassified.append((case["label"], case["text"]))
    assert misclassified == []
