"""Builds a plan from a profile, a tokenizer and a seed."""

import random
from collections.abc import Iterator

from tokenizers import CompiledTokenizer

from m3gate.config.schema import Profile
from m3gate.traffic import synthetic
from m3gate.traffic.model import Plan, ScaledTrace
from m3gate.traffic.scaling import ScalingOptions, scale_trace
from m3gate.traffic.tokenizer import build_token_pool
from m3gate.traffic.traces import Trace, read_traces

SYNTHETIC_TRACES_PER_LANE = 4
MAX_SYNTHETIC_TRACES = 256
UNLIMITED_CONTEXT = 1 << 24


def load_profile_traces(profile: Profile, seed: int) -> Iterator[Trace]:
    """Reads the profile's traces, or generates synthetic ones if it names none."""
    if profile.traces:
        return (trace for _, trace in read_traces(profile.traces))
    return synthetic.generate_traces(seed, min(SYNTHETIC_TRACES_PER_LANE * profile.concurrency, MAX_SYNTHETIC_TRACES))


def _get_context_limit(profile: Profile) -> int:
    return profile.max_context or UNLIMITED_CONTEXT


def get_output_limit(profile: Profile) -> int:
    """A response takes at most a quarter of the context."""
    context_limit = _get_context_limit(profile)
    return min(profile.max_output or context_limit, context_limit // 4)


def _sample_start_time(trace: ScaledTrace, start_range: tuple[float, float], rng: random.Random) -> float:
    """`start_range` is in fractions of the time from the trace's first request to its last."""
    times = [turn.start_s for stream in trace.streams for turn in stream]
    first_s = min(times)
    last_s = max(times)
    return min(first_s + rng.uniform(*start_range) * (last_s - first_s), last_s)


def build_plan(profile: Profile, tokenizer: CompiledTokenizer, seed: int) -> Plan:
    pool, pool_ids = build_token_pool(tokenizer, seed)
    options = ScalingOptions(_get_context_limit(profile), get_output_limit(profile), len(pool), seed)
    traces = [scale_trace(trace, options) for trace in load_profile_traces(profile, seed)]
    lane_start_times = []
    for lane_index in range(profile.concurrency):
        rng = random.Random(f"{seed}/lane/{lane_index}")
        lane_start_times.append(_sample_start_time(traces[lane_index % len(traces)], profile.start_range, rng))
    return Plan(
        seed=seed,
        duration_s=profile.duration_s,
        warmup_requests=profile.warmup_requests,
        system_idle_cap_s=profile.system_idle_cap_s,
        trace_idle_cap_s=profile.trace_idle_cap_s,
        stall_timeout_s=profile.stall_timeout_s,
        max_think_s=profile.max_think_s,
        token_zero=tokenizer.decode([0], skip_special_tokens=False),
        pool=pool,
        pool_ids=pool_ids,
        traces=traces,
        lane_start_times=lane_start_times,
        max_output=profile.max_output,
        is_synthetic=not profile.traces,
    )
