"""The table of stages: which keys a change affects, and the output that each version stands for."""

import dataclasses
import shutil

import msgspec
import pytest

from m3gate import bundle
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.builders.engine import EngineRecord
from m3gate.builders.kernels import Manifest
from m3gate.builders.model import ModelRecord
from m3gate.checks.judgement import Judgement, PairEvaluation
from m3gate.checks.pair_record import PairRecord
from m3gate.client.records import RequestRecord, RunSummary
from m3gate.config.loader import validate_config
from m3gate.config.pairs import PairId
from m3gate.kernel_runner.contracts import ContractReport
from m3gate.pipeline.keys import compute_keys
from m3gate.pipeline.stages import STAGES
from m3gate.scanning.findings import ScanReport
from m3gate.system.digests import digest_values
from m3gate.traffic.model import Plan
from stored_results import judge_again

ADVICE = "the stage's output has changed: raise its version in pipeline/stages.py, and update this table"
# For each stage: its version, the types that it stores, and a digest of their field names.
PINNED_FORMATS = {
    StageName.ENGINE: (1, [EngineRecord], "63ff580bfcf6"),
    StageName.BUILD: (1, [Manifest], "3d1a2cf205e8"),
    StageName.CHECK: (1, [ContractReport], "2524f6c8512d"),
    StageName.MODEL: (1, [ModelRecord], "19f370b315a2"),
    StageName.PAIR: (1, [PairRecord, RunSummary, RequestRecord], "86167f4d464b"),
    StageName.SCAN: (1, [ScanReport], "3926e6c20913"),
    StageName.EVALUATE: (1, [PairEvaluation], "471388cfa960"),
    StageName.JUDGE: (1, [Judgement], "45e9d89385c7"),
}


def digest_format(record_types):
    _, components = msgspec.json.schema_components(record_types)
    return digest_values(sorted(sorted(schema.get("properties", ())) for schema in components.values()))[:12]


@pytest.mark.parametrize("stage", PINNED_FORMATS)
def test_a_version_pins_the_stored_format(stage):
    version, record_types, digest = PINNED_FORMATS[stage]
    assert (STAGES[stage].version, digest_format(record_types)) == (version, digest), ADVICE


def test_the_version_of_plan_pins_its_content(gate):
    context = gate.prepare()
    plan = context.load_fresh_artifact(Artifact(StageName.PLAN, pair=PairId("load", 0)), Plan)
    plan.key = ""
    assert (STAGES[StageName.PLAN].version, digest_values(plan)[:12]) == (1, "9173bbd66d6e"), ADVICE


def test_the_versions_of_evaluate_and_judge_pin_their_results(stored):
    results = [(check.stage, check.subject, check.verdict, check.code) for check in judge_again(stored).checks]
    versions = (STAGES[StageName.EVALUATE].version, STAGES[StageName.JUDGE].version)
    assert (versions, digest_values(results)[:12]) == ((1, 1), "4add24b1a825"), ADVICE


def test_a_change_gives_new_keys_to_exactly_what_depends_on_it(tmp_path, monkeypatch):
    source = shutil.copytree(bundle.KERNELS, tmp_path / "mine")
    arms = {"baseline": {"impl": "reference"}, "candidate": {"impl": "reference", "source": "mine"}}

    def get_keys(**settings):
        return compute_keys(validate_config({"arms": arms, "pairs": 1, **settings}, tmp_path / "gate.yaml"))

    def list_changed(**settings):
        return {name for name, key in get_keys(**settings).items() if original_keys.get(name) != key}

    original_keys = get_keys()
    verdict_names = {"verdict", "report"}
    pair_names = {name for name in original_keys if name.startswith(("pair", "scan", "evaluate"))}
    assert list_changed() == set()
    assert list_changed(timing={"margins": {"ttft_p50_ms": 0.1}}) == verdict_names
    assert list_changed(seed=1) == {"plan/agentx-0", *pair_names, *verdict_names}
    assert not list_changed(pairs=2) & pair_names
    with monkeypatch.context() as patch:
        patch.setitem(STAGES, StageName.SCAN, dataclasses.replace(STAGES[StageName.SCAN], version=0))
        assert list_changed() == {name for name in pair_names if not name.startswith("pair")} | verdict_names
    (source / "m3kernels/aot.py").write_text("# edited")
    assert list_changed() == {"build/candidate", "check/candidate", *pair_names, *verdict_names}
