"""Finds the ways in which a run deviates from the AgentX protocol."""

from collections.abc import Iterable

from m3gate.client.records import RequestPhase, RequestRecord
from m3gate.traffic.model import Plan

MIN_DURATION_S = 900
FINAL_INTERVAL_FRACTION = 0.05
IDLE_END_NOTE = "no first token and no completed response occurred in the last 5% of its duration"


def is_idle_at_end(plan: Plan, records: Iterable[RequestRecord], window_end_s: float) -> bool:
    """Whether no successful measured request had its first token or its end in the final interval of the window.

    Always False for a run under MIN_DURATION_S, whose final interval may be shorter than one request.
    """
    if plan.duration_s < MIN_DURATION_S:
        return False
    interval_start_s = window_end_s - FINAL_INTERVAL_FRACTION * plan.duration_s
    for record in records:
        if record.phase != RequestPhase.PROFILE or record.failed:
            continue
        first_token_s = record.start_s + (record.ttft_s or 0)
        if any(interval_start_s <= time_s <= window_end_s for time_s in (first_token_s, record.end_s)):
            return False
    return True


def find_protocol_deviations(plan: Plan, ended_idle: bool) -> list[str]:
    """Returns a description of each deviation, for the report."""
    deviations = []
    if plan.duration_s < MIN_DURATION_S:
        deviations.append(f"it lasted under {MIN_DURATION_S} s")
    if plan.is_synthetic:
        deviations.append("its traces were generated")
    if any(trace.scale < 1 for trace in plan.traces):
        deviations.append("its traces were scaled down")
    if plan.max_output is not None:
        deviations.append("its output lengths were capped")
    if plan.max_think_s is not None:
        deviations.append("its think times were capped")
    if ended_idle:
        deviations.append(IDLE_END_NOTE)
    return deviations
