"""Rejects settings under which speculative decoding accepts draft tokens without verifying them."""

import re

from m3gate.artifacts.ids import Artifact, StageName
from m3gate.builders.engine import EngineRecord
from m3gate.checks.base import Check
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.recorder import Recorder
from m3gate.system.outcome import Verdict

FORCED_ACCEPTANCE = re.compile(
    r"synthetic.acceptance\w*|TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS|SGLANG_SIMULATE_ACC_LEN"
)


class AcceptanceCheck(Check):
    name = CheckName.CONFIG

    def evaluate_arm(self, arm: str, recorder: Recorder) -> None:
        engine = recorder.gate.try_load(Artifact(StageName.ENGINE, arm), EngineRecord)
        inherited_variables = engine.variables if engine else {}
        settings = [*inherited_variables, *self.config.get_variables(arm), *self.config.list_arguments(arm)]
        if match := FORCED_ACCEPTANCE.search(" ".join(settings)):
            detail = f"{match[0]} accepts drafts unverified, which voids every check of the output"
            code = ReasonCode.FORCED_ACCEPTANCE
            recorder.record(arm, Verdict.INCONCLUSIVE, code, detail, recorder.gate.results.settings)
