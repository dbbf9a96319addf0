"""The table of stages, which describes the workflow's DAG. Rules, keys, validation and jobs all derive from it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import MODEL, VERDICT, Artifact, StageName
from m3gate.artifacts.layout import ARMS
from m3gate.config.pairs import PairId
from m3gate.config.schema import Config
from m3gate.pipeline import key_material, runners


@dataclass(frozen=True)
class Stage:
    """A stage's code is not part of its key. Raise `version` whenever a change alters what the stage stores."""

    name: StageName
    version: int
    list_targets: Callable[[Config], Iterable[Artifact]]
    list_inputs: Callable[[Config, Artifact], Iterable[Artifact]]
    get_key_material: Callable[[Config, Artifact], object]  # all else that the artifact depends on
    run: Callable[[GateContext, Artifact], None]


def list_arm_artifacts(stage: StageName, pair: PairId | None = None) -> list[Artifact]:
    return [Artifact(stage, arm, pair) for arm in ARMS]


def list_pair_artifacts(stage: StageName, pairs: Iterable[PairId]) -> list[Artifact]:
    return [Artifact(stage, pair=pair) for pair in pairs]


ENGINES = list_arm_artifacts(StageName.ENGINE)
BUILDS = list_arm_artifacts(StageName.BUILD)
CONTRACT_REPORTS = list_arm_artifacts(StageName.CHECK)
ARM_ARTIFACTS = [*ENGINES, *BUILDS, *CONTRACT_REPORTS]

# Each stage follows its inputs.
_STAGE_LIST = (
    Stage(
        StageName.ENGINE,
        version=1,
        list_targets=lambda config: ENGINES,
        list_inputs=lambda config, target: [],
        get_key_material=key_material.describe_engine,
        run=runners.prepare_engine,
    ),
    Stage(
        StageName.BUILD,
        version=1,
        list_targets=lambda config: BUILDS,
        list_inputs=lambda config, target: [Artifact(StageName.ENGINE, target.arm)],
        get_key_material=key_material.describe_sources,
        run=runners.build_kernels,
    ),
    Stage(
        StageName.CHECK,
        version=1,
        list_targets=lambda config: CONTRACT_REPORTS,
        list_inputs=lambda config, target: [
            Artifact(StageName.ENGINE, target.arm),
            Artifact(StageName.BUILD, target.arm),
        ],
        get_key_material=key_material.describe_contracts,
        run=runners.run_contracts,
    ),
    Stage(
        StageName.MODEL,
        version=1,
        list_targets=lambda config: [MODEL],
        list_inputs=lambda config, target: [Artifact(StageName.ENGINE, "baseline")],
        get_key_material=key_material.describe_model,
        run=runners.prepare_model,
    ),
    Stage(
        StageName.PLAN,
        version=1,
        list_targets=lambda config: list_pair_artifacts(StageName.PLAN, config.list_load_pairs()),
        list_inputs=lambda config, target: [MODEL],
        get_key_material=key_material.describe_traffic,
        run=runners.create_plan,
    ),
    Stage(
        StageName.PAIR,
        version=1,
        list_targets=lambda config: list_pair_artifacts(StageName.PAIR, config.list_pairs()),
        list_inputs=lambda config, target: [
            *ENGINES,
            *BUILDS,
            MODEL,
            Artifact(StageName.PLAN, pair=config.get_planned_pair(target.require_pair())),
        ],
        get_key_material=key_material.describe_servers,
        run=runners.run_pair,
    ),
    Stage(
        StageName.SCAN,
        version=1,
        list_targets=lambda config: [
            target for pair in config.list_pairs() for target in list_arm_artifacts(StageName.SCAN, pair)
        ],
        list_inputs=lambda config, target: [Artifact(StageName.PAIR, pair=target.pair)],
        get_key_material=key_material.describe_log_rules,
        run=runners.scan_run,
    ),
    Stage(
        StageName.EVALUATE,
        version=1,
        list_targets=lambda config: list_pair_artifacts(StageName.EVALUATE, config.list_pairs()),
        list_inputs=lambda config, target: [
            *CONTRACT_REPORTS,
            Artifact(StageName.PAIR, pair=target.pair),
            *list_arm_artifacts(StageName.SCAN, target.pair),
        ],
        get_key_material=key_material.describe_nothing,
        run=runners.evaluate_pair,
    ),
    # A checkpoint. Its waves, and the evaluations that each one waits for, are known only at run time.
    Stage(
        StageName.SCHEDULE,
        version=1,
        list_targets=lambda config: [],
        list_inputs=lambda config, target: ARM_ARTIFACTS,
        get_key_material=key_material.describe_nothing,
        run=runners.schedule_wave,
    ),
    # Its key covers every pair, and its job waits only for those that were scheduled.
    Stage(
        StageName.JUDGE,
        version=1,
        list_targets=lambda config: [VERDICT],
        list_inputs=lambda config, target: [
            *ARM_ARTIFACTS,
            *list_pair_artifacts(StageName.EVALUATE, config.list_pairs()),
        ],
        get_key_material=key_material.describe_criteria,
        run=runners.judge_gate,
    ),
    Stage(
        StageName.REPORT,
        version=1,
        list_targets=lambda config: [Artifact(StageName.REPORT)],
        list_inputs=lambda config, target: [VERDICT],
        get_key_material=key_material.describe_nothing,
        run=runners.write_reports,
    ),
)
STAGES = {stage.name: stage for stage in _STAGE_LIST}
