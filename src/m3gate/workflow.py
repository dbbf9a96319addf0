"""What the Snakefile needs, so that its rules hold no logic. All of it derives from `pipeline/stages.py`."""

import contextlib
import functools
import gc
import secrets
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from snakemake.io import IOFile

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import REPORTS, VERDICT, Artifact, StageName
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.config.loader import from_snakemake, read_config
from m3gate.config.pairs import PairId
from m3gate.pipeline import resources, runners
from m3gate.pipeline.announcement import announce_dry_run, announce_verdict
from m3gate.pipeline.identity import compute_identity
from m3gate.pipeline.keys import compute_keys
from m3gate.pipeline.scheduling import Wave
from m3gate.pipeline.stages import ARM_ARTIFACTS, STAGES, list_pair_artifacts
from m3gate.pipeline.startup import prepare_run
from m3gate.pipeline.validation import Validation, create_rerun_tokens, validate_results
from m3gate.system.locks import acquire_lock
from m3gate.system.outcome import BAD_INPUT, InputError

MODULE_KEY = "m3gate_flow"

Wildcards = Any  # Snakemake's


@contextlib.contextmanager
def _exit_on_bad_input() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)


class Flow:
    def __init__(self, workflow: Any, gate: GateContext, validation: Validation) -> None:
        self.workflow = workflow
        self.gate = gate
        self.config = gate.config
        self.results = gate.results
        self.validation = validation
        self.rerun_tokens = create_rerun_tokens(gate, validation.invalid_artifacts)
        self.run_token = secrets.token_hex(4)
        self._held_locks = contextlib.ExitStack()
        self._has_begun = False

    @classmethod
    def load(cls, workflow: Any, values: dict[str, Any] | str) -> Self:
        """From Snakemake's `workflow` and `config`. Another workflow gives the path of a gate's config instead."""
        gc.freeze()  # collecting the modules that Snakemake imports would take a quarter of a rerun with no work
        with _exit_on_bad_input():
            if isinstance(values, str):
                config = read_config(Path(values))
            elif isinstance(outer_flow := values.get(MODULE_KEY), cls):
                return outer_flow
            else:
                config = from_snakemake(values, workflow.configfiles)
            results = ResultsDirectory(Path("results", config.name))
            if not workflow.is_main_process:  # a cluster job, whose node may have no network and other variables
                return cls(workflow, GateContext.open(results.root), Validation([], is_up_to_date=False))
            if workflow.output_settings.dryrun:
                announce_dry_run()
            gate = GateContext(config, compute_keys(config), results, compute_identity(config))
            return cls(workflow, gate, validate_results(gate))

    @property
    def as_module_config(self) -> dict[str, Self]:
        return {MODULE_KEY: self}

    def begin(self, workflow: Any) -> None:
        """Snakemake's `onstart` handler."""
        with _exit_on_bad_input():
            self._held_locks.enter_context(acquire_lock(self.results.get_lock_path("run"), str(self.results.root)))
            pairs = [
                artifact.require_pair()
                for artifact in self.validation.invalid_artifacts
                if artifact.stage == StageName.PAIR
            ]
            if self._is_forced(StageName.PAIR):
                pairs = self.config.list_pairs()
            prepare_run(self.gate, self.rerun_tokens, pairs, has_work=not self._is_up_to_date())
            self._has_begun = True

    def conclude_after_error(self) -> None:
        """Snakemake's `onerror` handler. If a job failed before the verdict, an interim one says what is missing."""
        if self._has_begun and not all(path.exists() for path in self.results.reports):
            with contextlib.suppress(OSError):  # on a full disk, no verdict is the safe result
                runners.judge_gate(self.gate, is_interim=True)
                runners.write_reports(self.gate, REPORTS)
                announce_verdict(self.results, self.gate.get_key(VERDICT))

    def get_output(self, stage: str) -> Path:
        return self.results.get_output_pattern(StageName(stage))

    def get_inputs(self, stage: str) -> Callable[[Wildcards], list[Path]]:
        def list_input_paths(wildcards: Wildcards) -> list[Path]:
            target = Artifact.from_wildcards(StageName(stage), dict(wildcards))
            return self._get_input_paths(target, STAGES[target.stage].list_inputs(self.config, target))

        return list_input_paths

    def get_key(self, stage: str) -> Callable[[Wildcards], str]:
        def get_target_key(wildcards: Wildcards) -> str:
            target = Artifact.from_wildcards(StageName(stage), dict(wildcards))
            return self.gate.get_key(target) + self.rerun_tokens.get(target.name, "")

        return get_target_key

    def get_command(self, stage: str) -> Callable[[Wildcards], str]:
        return lambda wildcards: self._build_command(
            "job", stage, *(f"{name}={value}" for name, value in wildcards.items())
        )

    def get_announce_command(self, wildcards: Wildcards) -> str:
        return self._build_command("announcement", self.gate.get_key(VERDICT))

    @property
    def contract_resources(self) -> dict[str, int]:
        return resources.get_contract_resources(self.config)

    @property
    def pair_resources(self) -> dict[str, Any]:
        return {
            "runtime": lambda wildcards: resources.compute_pair_minutes(self.config, PairId.parse(wildcards.pair)),
            "mem_mb": resources.compute_pair_memory_mb(self.config),
            **resources.get_gpu_resources(self.config, self.config.engine.tensor_parallel),
        }

    @property
    def pair_threads(self) -> int:
        return resources.compute_pair_threads(self.config, self.workflow.cores)

    def get_wave_size(self, pair_rule: Any) -> Callable[[Wildcards], int]:
        """How many pairs can run at once. Fail-fast acts between waves."""

        def count_concurrent_pairs(wildcards: Wildcards) -> int:
            if not self.workflow.local_exec:
                return int(self.workflow.resource_settings.nodes or len(self.config.list_pairs()))
            return max(self.workflow.cores // pair_rule.rule.resources["_cores"].value, 1)

        return count_concurrent_pairs

    def get_wave_inputs(self, checkpoints: Any) -> Callable[[Wildcards], list[Path]]:
        def list_input_paths(wildcards: Wildcards) -> list[Path]:
            wave = int(wildcards.wave)
            target = Artifact(StageName.SCHEDULE, wave=wave)
            if wave == 0:
                return self._get_input_paths(target, ARM_ARTIFACTS)
            evaluations = list_pair_artifacts(StageName.EVALUATE, self._read_wave(checkpoints, wave - 1))
            return self._get_input_paths(target, [Artifact(StageName.SCHEDULE, wave=wave - 1), *evaluations])

        return list_input_paths

    def get_judge_inputs(self, checkpoints: Any) -> Callable[[Wildcards], list[Path]]:
        def list_input_paths(wildcards: Wildcards) -> list[Path]:
            if self._is_up_to_date():
                # No rule produces this path, so Snakemake takes the verdict for a source, and builds no DAG behind it.
                return [self.results.root / "up-to-date"]
            if self.workflow.dryrun:  # no checkpoint runs, so show every pair that may
                return self._get_paths(STAGES[StageName.JUDGE].list_inputs(self.config, VERDICT))
            # Each wave but the last completes a pair. If one does not, the verdict says what is missing.
            for wave in range(len(self.config.list_pairs()) + 1):
                if not self._read_wave(checkpoints, wave):
                    break
            return self._get_input_paths(VERDICT, [*ARM_ARTIFACTS, Artifact(StageName.SCHEDULE, wave=wave)])

        return list_input_paths

    def _read_wave(self, checkpoints: Any, wave: int) -> list[PairId]:
        """Until that checkpoint has run, Snakemake suspends the calling input function."""
        return store.load(Path(checkpoints.schedule.get(wave=wave).output[0]), Wave).pairs

    def _get_paths(self, artifacts: Iterable[Artifact]) -> list[Path]:
        return [self.results.get_output_path(artifact) for artifact in artifacts]

    def _get_input_paths(self, target: Artifact, inputs: Iterable[Artifact]) -> list[Path]:
        """Snakemake ignores a new parameter if it has no record of an output, as in results that were copied here.
        It does rerun a job whose input is newer than its output."""
        paths = self._get_paths(inputs)
        output = self.results.get_output_path(target)
        must_run = target.stage == StageName.SCHEDULE or target in self.validation.invalid_artifacts
        if self.workflow.is_main_process and must_run and output.exists() and not self._has_metadata(output):
            paths.append(self._rerun_trigger)
        return paths

    def _has_metadata(self, output: Path) -> bool:
        return self.workflow.persistence.metadata(IOFile(str(output))) is not None

    @functools.cached_property
    def _rerun_trigger(self) -> Path:
        path = Path(".snakemake", f"m3gate-{self.config.name}.trigger")
        path.touch()
        return path

    def _build_command(self, module: str, *arguments: str) -> str:
        """With `exec`, Snakemake is the job's parent, so the job ends when Snakemake does."""
        return shlex.join(
            ["exec", sys.executable, "-P", "-m", f"m3gate.pipeline.{module}", str(self.results.root), *arguments]
        )

    def _is_forced(self, stage: StageName) -> bool:
        settings = self.workflow.dag_settings
        return bool(settings.forceall or any(str(rule).endswith(stage) for rule in settings.forcerun))

    def _is_up_to_date(self) -> bool:
        settings = self.workflow.dag_settings
        return self.validation.is_up_to_date and not (settings.forceall or settings.forcerun)
