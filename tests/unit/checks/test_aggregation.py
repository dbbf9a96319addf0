"""Takes a real passing run, corrupts one thing, and expects the gate to notice."""

import json
import re
import shutil
import xml.etree.ElementTree as ET

import msgspec
import pytest

from m3gate import tables
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.layout import RunDirectory
from m3gate.checks.latency import compute_metrics, load_request_table
from m3gate.client.records import RequestRecord, RunSummary
from m3gate.client.response import Response
from m3gate.pipeline import announcement, job
from m3gate.system.outcome import InputError
from stored_results import edit_json, evaluate_pairs, judge_again, judge_evaluations, rewrite_evidence, write_reports

RUN = "pairs/agentx-0/candidate"
NUL_TEXT = '"text":"\\u0000\\u0000\\u0000'
HOSTILE = "ERROR <script>alert(1)</script> | [a](https://example.org) `b` ]]> \x00\x1b @someone"


def test_stored_results_open_whole(stored):
    loaded = tables.load(stored)
    assert set(loaded["checks"].verdict) == {"PASS"}
    assert len(loaded["requests"]) == loaded["runs"].requests.sum()
    assert len(loaded["cross_scores"]) == 9
    assert judge_again(stored).verdict == "PASS"


def test_a_newer_format_is_refused(stored):
    edit_json(stored / "verdict.json", lambda verdict: verdict.update(format_version=99))
    with pytest.raises(InputError, match="newer m3gate"):
        tables.load(stored)


EVIDENCE_FILES = [
    "build/baseline/manifest.json",
    "check/candidate.json",
    "pairs/agentx-1/pair.json",
    *(f"{RUN}/{name}" for name in ("run.json", "requests.jsonl", "server.log", "metrics.txt")),
]


def delete_file(path):
    path.unlink()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.mark.parametrize("corrupt", [delete_file, truncate_file])
@pytest.mark.parametrize("name", EVIDENCE_FILES)
def test_evidence_that_is_lost_before_the_evaluation_never_passes(stored, name, corrupt):
    corrupt(stored / name)
    assert judge_again(stored).verdict == "INCONCLUSIVE"


@pytest.mark.parametrize("corrupt", [delete_file, truncate_file])
def test_evidence_that_is_lost_after_the_evaluation_never_passes(stored, corrupt):
    evaluate_pairs(stored)
    for name in [*EVIDENCE_FILES, f"{RUN}/findings.json", "pairs/agentx-1/evaluation.json"]:
        content = (stored / name).read_bytes()
        corrupt(stored / name)
        assert judge_evaluations(stored).verdict == "INCONCLUSIVE", name
        (stored / name).write_bytes(content)
    assert judge_evaluations(stored).verdict == "PASS"


def test_a_pair_that_never_ran_is_an_error_in_junit(stored):
    evaluate_pairs(stored)
    shutil.rmtree(stored / "pairs/agentx-1")
    assert [check.code for check in judge_evaluations(stored).checks if check.verdict != "PASS"] == ["not_started"]
    write_reports(stored)
    assert ET.parse(stored / "junit.xml").find(".//error") is not None


def shift_logprobs(samples, by):
    for sample in samples:
        sample["logprobs"] = [value - by for value in sample["logprobs"]]


def make_tokens_unlikely(pair):
    shift_logprobs(pair["samples"]["candidate"], 2)
    for sample in pair["samples"]["candidate"]:
        sample["baseline_logprobs"] = sample["logprobs"]


def serialize_requests(pair):
    for number, sample in enumerate(pair["samples"]["candidate"]):
        sample["decoding_s"] = [number, number + 0.5]


def skip_all_cases(report):
    for case in report["cases"]:
        case["status"] = "skipped"


PAIR = "pairs/agentx-0/pair.json"
EDITS = {
    "stale": ("check/candidate.json", lambda c: c.update(key="old"), "INCONCLUSIVE", "other sources"),
    "broken_contract": ("check/candidate.json", lambda c: c["cases"][0].update(status="failed"), "FAIL", "1 failed"),
    "broken_baseline": ("check/baseline.json", lambda c: c["cases"][0].update(status="failed"), "PASS", "hold"),
    "only_skips": ("check/candidate.json", skip_all_cases, "INCONCLUSIVE", "0 passed"),
    "idle_kernel": (f"{RUN}/run.json", lambda r: r["server"]["kernel_calls"].popitem(), "INCONCLUSIVE", "never ran"),
    "wrong_tokens": (PAIR, lambda p: shift_logprobs(p["samples"]["candidate"], 0.05), "FAIL", "logprobs are 0.05"),
    "one_wrong_request": (PAIR, lambda p: shift_logprobs(p["samples"]["candidate"][:1], 0.1), "FAIL", "long batch"),
    "noisy_baseline": (PAIR, lambda p: shift_logprobs(p["samples"]["baseline"], 0.2), "INCONCLUSIVE", "could hide"),
    "unscored": (PAIR, lambda p: p["samples"]["candidate"][0].pop("baseline_logprobs"), "INCONCLUSIVE", "were scored"),
    "not_batched": (PAIR, serialize_requests, "INCONCLUSIVE", "not decoded together"),
    "cannot_score": (PAIR, lambda p: p.update(cannot_score=["baseline"]), "INCONCLUSIVE", "could not be checked"),
    "unlikely_tokens": (PAIR, make_tokens_unlikely, "FAIL", "the candidate's tokens a mean logprob of -4.2"),
    "too_few_pairs": (
        "config.json",
        lambda s: s["config"]["timing"].update(margins={"ttft_p50_ms": 0.05}),
        "INCONCLUSIVE",
        "timing",
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_each_check_can_fail(stored, name):
    path, change, verdict, reason = EDITS[name]
    edit_json(stored / path, change)
    judgement = judge_again(stored)
    assert judgement.verdict == verdict
    assert reason in judgement.reasons[0]


@pytest.mark.parametrize(
    ("arm", "name", "old", "new", "verdict", "reason"),
    [
        ("candidate", "requests.jsonl", '"text":"', '"text":"\\u0000\\u0000\\u0000', "FAIL", "token 0"),
        ("baseline", "requests.jsonl", '"text":"', '"text":"\\u0000\\u0000\\u0000', "INCONCLUSIVE", "token 0"),
        ("candidate", "requests.jsonl", '"body_sha256":"', '"body_sha256":"0', "INCONCLUSIVE", "differed"),
        ("candidate", "requests.jsonl", '"phase":"profile"', '"phase":"warmup"', "INCONCLUSIVE", "no measured"),
        ("candidate", "metrics.txt", "corrupted_requests", "other", "INCONCLUSIVE", "is absent"),
    ],
)
def test_what_a_server_wrote(stored, arm, name, old, new, verdict, reason):
    rewrite_evidence(stored, arm, name, lambda text: text.replace(old, new))
    judgement = judge_again(stored)
    assert judgement.verdict == verdict
    assert reason in judgement.reasons[0]


def edit_records(text, change):
    records = [json.loads(line) for line in text.splitlines()]
    for record in records:
        change(record)
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("phase", ["warmup", "profile", "probe"])
def test_matched_requests_must_agree_on_prompt_tokens(stored, phase):
    def add_prompt_token(record):
        if record["phase"] == phase:
            record["response"]["prompt_tokens"] += 1
            record["response"]["total_tokens"] += 1

    rewrite_evidence(stored, "candidate", "requests.jsonl", lambda text: edit_records(text, add_prompt_token))
    judgement = judge_again(stored)
    assert judgement.verdict == "FAIL"
    assert judgement.reasons[0].startswith("matching, agentx-0: prompt_tokens differs")


@pytest.mark.parametrize(("slowdowns", "verdict"), [((4, 4), "INCONCLUSIVE"), ((4, 1), "PASS"), ((1.2, 1.2), "PASS")])
def test_a_candidate_that_is_far_slower_in_every_pair_does_not_pass_without_margins(stored, slowdowns, verdict):
    for index, slowdown in enumerate(slowdowns):

        def slow_decoding(record, slowdown=slowdown):
            record["latency_s"] = record["ttft_s"] + slowdown * (record["latency_s"] - record["ttft_s"])

        rewrite_evidence(stored, "candidate", "requests.jsonl", lambda text: edit_records(text, slow_decoding), index)
    judgement = judge_again(stored)
    assert judgement.verdict == verdict
    assert ("timing, agentx tpot_p50_ms" in judgement.reasons[0]) == (verdict != "PASS")


def test_every_output_says_that_the_probe_was_disabled(stored, capsys):
    edit_json(stored / "config.json", lambda settings: settings["config"]["probe"].update(enabled=False))
    judgement = judge_again(stored)
    write_reports(stored)
    assert announcement.main(str(stored), judgement.key) == 0
    outputs = [
        capsys.readouterr().err.strip().splitlines()[0],
        judgement.reasons[1],
        ET.parse(stored / "junit.xml").find("testsuite[@name='gate']//skipped").get("message"),
        re.search("<h1>.*</h1>", (stored / "report.html").read_text())[0],
        (stored / "summary.md").read_text().splitlines()[0],
    ]
    for output in outputs:
        assert "tokens not checked, since probe.enabled is false" in output


def test_text_from_a_log_stays_text_in_every_report(stored):
    rewrite_evidence(stored, "candidate", "server.log", lambda log: log.replace("200 OK\n", f"200 OK\n{HOSTILE}\n", 2))
    assert judge_again(stored).verdict == "FAIL"
    write_reports(stored)
    html, markdown = (stored / "report.html").read_text(), (stored / "summary.md").read_text()
    assert "&lt;script&gt;" in html
    assert "<script" not in html + markdown
    assert not any(syntax in markdown for syntax in ("[a]", "`b`", "@someone", "https://", "\x00"))
    assert "<script>alert(1)</script>" in ET.parse(stored / "junit.xml").find(".//failure").get("message")


def test_a_verdict_from_other_sources_is_withdrawn(stored):
    assert announcement.main(str(stored), GateContext.open(stored).keys["verdict"]) == 0
    assert announcement.main(str(stored), "the key of other sources") == 2
    assert not (stored / "verdict.json").exists()


def test_a_failed_job_withdraws_the_verdict_and_says_why(stored):
    (stored / "model/model.json").unlink()
    assert job.main(str(stored), "plan", "pair=agentx-0") == 2
    assert not (stored / "verdict.json").exists()
    judgement = judge_again(stored)
    assert judgement.verdict == "INCONCLUSIVE"
    assert "plan-agentx-0" in judgement.reasons[0]


def test_a_finding_marker_refers_to_its_finding_after_pairs_are_merged(stored):
    for index in (0, 1):
        rewrite_evidence(stored, "candidate", "requests.jsonl", lambda text: text.replace('"text":"', NUL_TEXT), index)
    judgement = judge_again(stored)
    marked_runs = [run for run in judgement.runs if run.timeline.finding_markers]
    assert len(marked_runs) == 2
    for run in marked_runs:
        assert judgement.findings[run.timeline.finding_markers[0].finding].path.startswith(f"pairs/{run.pair}/")


def test_a_late_client_voids_the_timings(stored):
    edit_json(
        stored / "config.json", lambda settings: settings["config"]["timing"].update(margins={"ttft_p50_ms": 0.5})
    )
    edit_json(stored / RUN / "run.json", lambda run: run.update(mean_lag_s=0.02))
    assert "lagged by 20 ms" in judge_again(stored).reasons[0]


def test_a_waiver_shows_in_the_reports(stored, tmp_path):
    (waives := tmp_path / "waives.txt").write_text("build_kv_page_indices SKIP (a known fault)")
    edit_json(stored / "config.json", lambda settings: settings["config"].update(waivers=[str(waives)]))
    for status, state in (("failed", "still fails"), ("passed", "has begun to pass")):
        edit_json(
            stored / "check/candidate.json", lambda report, status=status: report["cases"][0].update(status=status)
        )
        assert judge_again(stored).verdict == "PASS"
        write_reports(stored)
        assert f"candidate build_kv_page_indices {state}: a known fault" in (stored / "summary.md").read_text()
        assert state in (stored / "report.html").read_text()


def test_the_official_definitions(tmp_path):
    def encode_record(start_s, ttft_s, latency_s, tokens, phase="profile"):
        response = Response(status=200, done=True, prompt_tokens=100, completion_tokens=tokens, cached_tokens=25)
        times = {"start_s": start_s, "ttft_s": ttft_s, "latency_s": latency_s, "end_s": start_s + latency_s + 1}
        return msgspec.json.encode(
            RequestRecord(id=str(start_s), phase=phase, body_sha256="", response=response, **times)
        )

    lines = [
        encode_record(0, 9, 9, 1, "warmup"),
        encode_record(10, 1, 3, 11),
        encode_record(11, 2, 8, 11),
        encode_record(12, 1, 1, 1),
        encode_record(13, 1, 99, 5),
    ]
    (directory := RunDirectory(tmp_path)).requests.write_bytes(b"\n".join(lines))
    metrics = compute_metrics(load_request_table(directory), RunSummary(5, "", window_s=(10, 20)), None, gpu_count=2)
    expected = {"ttft_p50_ms": 1000, "ttft_p90_ms": 1800, "tpot_mean_ms": 400, "interactivity_p90": 1 / 0.56}
    expected |= {"e2e_p50_ms": 3000, "full_itl_mean_ms": 500, "e2e_interactivity_p50": 11 / 8, "cache_hit_rate": 0.25}
    expected |= {"output_tokens_per_s": 2.3, "tokens_per_s_per_gpu": 16.15}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
