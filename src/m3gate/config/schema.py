"""The config's sections. docs/config.md is made from these classes."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from m3gate.config.arm import Arm, Arms
from m3gate.config.pairs import PREFLIGHT, PREFLIGHT_PROFILE, PairId
from m3gate.config.types import Count, Flags, LocalPath, Name, Number, PathOrName, Section, Text, TracePath, Variables
from m3gate.engines.base import Capability

BLOCK_SIZE = 128
M3_TOPK = 16
Metric = Literal["ttft_p50_ms", "ttft_p90_ms", "tpot_p50_ms", "tpot_p90_ms", "output_tokens_per_s"]


class Driver(StrEnum):
    M3GATE = "m3gate"
    AGENTX = "agentx"


class EngineSettings(Section):
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the server runs: `cpu`, or `cuda` for any GPU."""
    python: LocalPath | None = None
    """A Python that already has the engine. Unset, vLLM is built from `envs/`."""
    tensor_parallel: Count = Field(default=1, ge=1, le=64)
    """GPUs for one server."""
    args: Flags = []
    """More flags for the server, one argument in each item."""
    env: Variables = {}
    """More environment variables for the server."""
    start_timeout_s: Number = Field(default=900, gt=0)
    """How long a server may take to become ready. A start that exceeds it is retried once."""

    @model_validator(mode="after")
    def _require_one_cpu_process(self) -> Self:
        if self.device == "cpu" and self.tensor_parallel > 1:
            raise ValueError("tensor_parallel above 1 needs device: cuda")
        return self


class TinyModel(Section):
    heads: Count = Field(default=4, ge=2, le=128)
    """Query heads."""
    kv_heads: Count = Field(default=2, ge=2, le=16)
    """KV heads. With one, a fault in index strides could not show."""
    topk: Count = Field(default=4, ge=2, le=32)
    """Blocks that a token selects."""
    seed: Count = Field(default=0, ge=0, lt=2**63)
    """Seed of the weights."""

    @model_validator(mode="after")
    def _require_whole_head_groups(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError("heads must be a multiple of kv_heads")
        return self


class Model(Section):
    weights: PathOrName | None = None
    """A directory, a file or a Hugging Face name. Without it or `tokenizer`, the tiny model is made."""
    tokenizer: PathOrName | None = None
    """A `tokenizer.json`, its directory or a Hugging Face name. Unset, that of `weights`."""
    served_name: Text = "m3"
    """The model's name in requests."""
    tiny: TinyModel = TinyModel()
    max_context: Count = Field(default=4096, ge=512, le=1 << 20)
    """The server's context limit, in tokens."""

    @property
    def is_tiny(self) -> bool:
        return not (self.weights or self.tokenizer)

    @property
    def selection_horizon(self) -> int:
        """Up to this many tokens every block is selected, so a wrong selection cannot show."""
        return BLOCK_SIZE * (self.tiny.topk if self.is_tiny else M3_TOPK)


class Profile(Section):
    traces: list[TracePath] = []
    """Weka trace files, directories or Hugging Face datasets. With none, traces come from the seeded generator."""
    driver: Driver = Driver.M3GATE
    """The load generator: m3gate's replayer, or the official harness, built from `envs/`."""
    concurrency: Count = Field(default=4, ge=1, le=8192)
    """The number of traces that are replayed at once, each with its subagents."""
    duration_s: Number = Field(default=15, gt=0, le=86400)
    """How long requests are sent. Those in flight then finish."""
    max_context: Count | None = Field(default=None, ge=256, le=1 << 24)
    """Traces are scaled down to fit this many tokens. Unset, `model.max_context`."""
    max_output: Count | None = Field(default=None, ge=1)
    """The limit on the output tokens of a request."""
    max_think_s: Number | None = Field(default=None, ge=0)
    """The limit on each think time. AgentX has none."""
    start_range: tuple[Number, Number] = (0.25, 0.75)
    """Replay of each first trace starts at a random point in this fraction of its duration."""
    warmup_requests: Count = Field(default=0, ge=0, le=1000)
    """Additional one-token requests for each concurrent trace before measurement starts. AgentX sends 10."""
    system_idle_cap_s: Number = Field(default=10, ge=0)
    """With nothing in flight, the next request waits no longer than this."""
    trace_idle_cap_s: Number = Field(default=300, ge=0)
    """The same limit for each concurrent trace."""
    stall_timeout_s: Number = Field(default=120, gt=0)
    """A request fails after this long without a token."""

    @model_validator(mode="after")
    def _require_ordered_range(self) -> Self:
        if not 0 <= self.start_range[0] <= self.start_range[1] <= 1:
            raise ValueError("start_range must be [low, high], within 0 to 1")
        return self


class Probe(Section):
    enabled: bool = True
    """Whether the baseline scores the candidate's tokens. Only `false` lets a gate pass without that check."""
    requests: Count = Field(default=8, ge=2, le=64)
    """Requests in each of the three batches."""
    new_tokens: Count = Field(default=64, ge=16, le=256)
    """Tokens that each request generates."""
    longest_prompt: Count = Field(default=32768, ge=256)
    """Tokens in the longest prompt, as far as `model.max_context` allows."""
    stall_timeout_s: Number = Field(default=90, gt=0)
    """A probe fails after this long without a token."""
    max_threshold: Number = Field(default=0.12, gt=0, le=0.25)
    """If the baseline's noise puts the threshold above this, the probe is inconclusive."""


class Timing(Section):
    margins: dict[Metric, Annotated[Number, Field(gt=0, lt=1)]] = {}
    """The fraction by which each [metric](verdict.md#timings) may be worse. The others are shown and not judged."""
    max_pairs: Count | None = Field(default=None, le=1000)
    """Sequential mode: after `pairs`, add one pair at a time until the timings are conclusive, up to this many."""


class Config(Section):
    name: Name
    """The directory under `results/`. Unset, the config file's name."""
    folder: LocalPath = Field(default=Path(), validate_default=True)
    """The working directory of the servers, from which relative paths in their flags are resolved."""
    seed: Count = Field(default=0, ge=0, lt=2**63)
    """Seed of the plans."""
    pairs: Count = Field(default=2, ge=1, le=1000)
    """Matched pairs for each profile."""
    fail_fast: bool = True
    """Start no more pairs once the candidate has failed, or the preflight could not check its tokens."""
    log_rules: list[LocalPath] = []
    """Files of additional rules for the log scan."""
    waivers: list[LocalPath] = []
    """[Waiver files](waivers.md) for the contracts."""
    engine: EngineSettings = EngineSettings()
    model: Model = Model()
    arms: Arms
    probe: Probe = Probe()
    timing: Timing = Timing()
    profiles: dict[Name, Profile] = Field(default={"agentx": Profile()}, min_length=1)

    @model_validator(mode="after")
    def _validate_sections(self) -> Self:
        for name, profile in self.profiles.items():
            if (profile.max_context or 0) > self.model.max_context:
                raise ValueError(f"profiles.{name}.max_context exceeds model.max_context")
        if PREFLIGHT_PROFILE in self.profiles:
            raise ValueError(f"profiles.{PREFLIGHT_PROFILE}: the gate uses that name itself")
        if self.timing.max_pairs is not None and not (self.timing.margins and self.timing.max_pairs >= self.pairs):
            raise ValueError("timing.max_pairs needs timing.margins, and must be at least pairs")
        serves_m3 = any(arm.engine.package for _, arm in self.arms)
        if self.probe.enabled and serves_m3 and not self._exceeds_selection_horizon:
            raise ValueError(
                f"probe prompts must reach {self.model.selection_horizon * 3 // 2} tokens, "
                "well past the selection horizon; raise model.max_context or probe.longest_prompt"
            )
        return self

    @model_validator(mode="after")
    def _validate_arms(self) -> Self:
        if self.model.is_tiny and Capability.TINY_MODEL not in self.arms.baseline.engine.capabilities:
            raise ValueError("model.weights or model.tokenizer is needed: only a vLLM baseline can make the tiny model")
        for name, _ in self.arms:
            self._validate_arm(name)
        return self

    def _validate_arm(self, name: str) -> None:
        arm = self.get_arm(name)
        device = self.engine.device
        if cause := arm.engine.find_unsupported_setting(self.list_arguments(name), arm.base_impl, device):
            key = "impl" if arm.impl else "server"
            raise ValueError(f"arms.{name}.{key}: {arm.impl or arm.server} {cause}")
        if arm.engine.package and not self.get_engine_python(name) and not arm.engine.get_environment_name(device):
            raise ValueError(f"arms.{name}.python must name a Python that has {arm.server}")
        needs_weights = arm.engine.package or any("{model}" in word for word in arm.command or ())
        if needs_weights and not (self.model.weights or self.model.is_tiny):
            raise ValueError(f"arms.{name} needs model.weights")
        if arm.api_key_env and any(profile.driver == Driver.AGENTX for profile in self.profiles.values()):
            raise ValueError(f"arms.{name}.api_key_env: the official harness would put the key in its command line")

    def get_arm(self, name: str) -> Arm:
        return self.arms.baseline if name == "baseline" else self.arms.candidate

    def list_arguments(self, arm: str) -> list[str]:
        """The command-line arguments that the config gives the arm's server."""
        arm_config = self.get_arm(arm)
        return [*(arm_config.command or ()), *self.engine.args, *arm_config.args]

    def get_variables(self, arm: str) -> dict[str, str]:
        """The environment variables that the config gives the arm's server."""
        return self.engine.env | self.get_arm(arm).env

    def get_engine_python(self, arm: str) -> Path | None:
        return self.get_arm(arm).python or self.engine.python

    def get_profile(self, name: str) -> Profile:
        """With `max_context` resolved."""
        profile = self.profiles[name]
        return profile.model_copy(update={"max_context": profile.max_context or self.model.max_context})

    @property
    def longest_probe_tokens(self) -> int:
        return min(self.probe.longest_prompt, self.model.max_context - 2 * self.probe.new_tokens - BLOCK_SIZE // 2)

    @property
    def _exceeds_selection_horizon(self) -> bool:
        return self.longest_probe_tokens >= 1.5 * self.model.selection_horizon

    @property
    def max_pair_count(self) -> int:
        """For each profile."""
        return self.timing.max_pairs or self.pairs

    def list_load_pairs(self) -> list[PairId]:
        return [PairId(profile, index) for profile in self.profiles for index in range(self.max_pair_count)]

    def list_pairs(self) -> list[PairId]:
        """Includes those that sequential mode may add."""
        preflight = [PREFLIGHT] if self.probe.enabled else []
        return preflight + self.list_load_pairs()

    def get_planned_pair(self, pair: PairId) -> PairId:
        """The pair whose plan `pair` uses. The preflight takes its tokens from the first plan."""
        return PairId(next(iter(self.profiles)), 0) if pair == PREFLIGHT else pair
