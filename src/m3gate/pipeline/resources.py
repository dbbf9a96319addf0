"""The GPUs, memory and run time that cluster jobs request."""

import math

from m3gate.config.pairs import PairId
from m3gate.config.schema import Config

MAX_STARTS_PER_PAIR = 5  # the two arms, a scorer, and a retry of each arm's start
SPARE_MINUTES = 20  # for warm-up, probes and draining
CONTRACT_MINUTES = 30
DEFAULT_MEMORY_MB = 8000
MEMORY_PER_GPU_MB = 64000  # with real weights


def get_gpu_resources(config: Config, gpu_count: int) -> dict[str, int]:
    """Slurm would take `gpu=0` for a request too."""
    return {"gpu": gpu_count} if config.engine.device == "cuda" else {}


def get_contract_resources(config: Config) -> dict[str, int]:
    return {"runtime": CONTRACT_MINUTES, "mem_mb": DEFAULT_MEMORY_MB, **get_gpu_resources(config, 1)}


def compute_pair_minutes(config: Config, pair: PairId) -> int:
    profile = config.profiles.get(pair.profile)
    load_s = 2 * profile.duration_s if profile else 0
    return math.ceil((MAX_STARTS_PER_PAIR * config.engine.start_timeout_s + load_s) / 60) + SPARE_MINUTES


def compute_pair_memory_mb(config: Config) -> int:
    if config.engine.device == "cuda" and config.model.weights:
        return MEMORY_PER_GPU_MB * config.engine.tensor_parallel
    return DEFAULT_MEMORY_MB


def compute_pair_threads(config: Config, core_count: int) -> int:
    """A pair takes every core, so that it runs alone and nothing disturbs its timings.

    The tiny model's CPU server uses one thread, so two such pairs run at once unless their timings are judged.
    """
    is_single_threaded = config.engine.device == "cpu" and config.model.is_tiny
    if is_single_threaded and not config.timing.margins:
        return max(core_count // 2, 1)
    return core_count
