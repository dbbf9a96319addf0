"""Which pairs run next."""

import pytest

from m3gate.artifacts.ids import Artifact, StageName
from m3gate.checks.codes import ReasonCode
from m3gate.checks.judgement import CheckResult, Judgement, PairEvaluation, RunRow
from m3gate.config.pairs import PairId
from m3gate.pipeline.scheduling import plan_next_wave
from m3gate.system.outcome import Verdict


def store_evaluation(context, name, verdict=Verdict.PASS, code=ReasonCode.OK, tpot_ratio=1.0):
    pair = PairId.parse(name)
    runs = [
        RunRow(name, pair.profile, arm, 1, 1, 0, {}, 0, metrics={"tpot_p50_ms": tpot_ms})
        for arm, tpot_ms in (("baseline", 10), ("candidate", 10 * tpot_ratio))
    ]
    judgement = Judgement("gate", verdict, checks=[CheckResult("serving", name, verdict, "", "", code)], runs=runs)
    context.save_artifact(Artifact(StageName.EVALUATE, pair=pair), PairEvaluation(judgement, {}))


def list_next_pairs(context, max_pair_count=8):
    return [str(pair) for pair in plan_next_wave(context, max_pair_count).pairs]


def test_the_preflight_runs_alone_and_then_as_many_pairs_as_fit(gate):
    gate.configure(pairs=3, probe={})
    context = gate.prepare()
    assert list_next_pairs(context) == ["preflight-0"]
    store_evaluation(context, "preflight-0")
    assert list_next_pairs(context, max_pair_count=2) == ["load-0", "load-1"]
    store_evaluation(context, "load-0")
    store_evaluation(context, "load-1", Verdict.INCONCLUSIVE)
    assert list_next_pairs(context) == ["load-2"]
    store_evaluation(context, "load-2")
    assert list_next_pairs(context) == []


@pytest.mark.parametrize(("fail_fast", "expected"), [(True, []), (False, ["load-0", "load-1"])])
@pytest.mark.parametrize(
    ("verdict", "code"), [(Verdict.FAIL, ReasonCode.NONFINITE), (Verdict.INCONCLUSIVE, ReasonCode.SCORING_UNSUPPORTED)]
)
def test_fail_fast_schedules_no_more_pairs(gate, verdict, code, fail_fast, expected):
    gate.configure(probe={}, fail_fast=fail_fast)
    context = gate.prepare()
    store_evaluation(context, "preflight-0", verdict, code)
    assert list_next_pairs(context, max_pair_count=1) == expected


@pytest.mark.parametrize(
    ("tpot_ratios", "expected"),
    [((1.0, 1.001, 0.999), []), ((2.0, 2.001, 1.999), []), ((0.9, 1.2, 1.05), ["load-3"])],
)
def test_sequential_mode_adds_one_pair_while_the_timings_are_undecided(gate, tpot_ratios, expected):
    gate.configure(pairs=3, fail_fast=False, timing={"margins": {"tpot_p50_ms": 0.05}, "max_pairs": 6})
    context = gate.prepare()
    for index, tpot_ratio in enumerate(tpot_ratios):
        store_evaluation(context, f"load-{index}", tpot_ratio=tpot_ratio)
    assert list_next_pairs(context) == expected
