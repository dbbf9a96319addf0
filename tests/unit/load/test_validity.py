"""Deviations from the AgentX protocol."""

import pytest

from m3gate.client.records import RequestPhase
from m3gate.load.validity import IDLE_END_NOTE, find_protocol_deviations, is_idle_at_end


@pytest.mark.parametrize(
    ("plan_fields", "expected"),
    [
        ({"duration_s": 900}, []),
        ({"duration_s": 899}, ["it lasted under 900 s"]),
        ({"is_synthetic": True}, ["its traces were generated"]),
        ({"scale": 0.5}, ["its traces were scaled down"]),
        ({"max_output": 10}, ["its output lengths were capped"]),
        ({"max_think_s": 0}, ["its think times were capped"]),
    ],
)
def test_each_deviation_is_listed(build_plan, plan_fields, expected):
    plan = build_plan(**plan_fields)
    assert find_protocol_deviations(plan, ended_idle=False) == expected
    assert find_protocol_deviations(plan, ended_idle=True) == [*expected, IDLE_END_NOTE]


@pytest.mark.parametrize(
    ("record_fields", "expected"),
    [
        ({"start_s": 900, "ttft_s": 1, "end_s": 1050}, False),
        ({"start_s": 900, "ttft_s": 160, "end_s": 1200}, False),
        ({"start_s": 900, "ttft_s": 1, "end_s": 1049}, True),
        ({"start_s": 900, "ttft_s": 1, "end_s": 1101}, True),
        ({"start_s": 900, "end_s": 1060, "error": "engine dead"}, True),
        ({"start_s": 900, "end_s": 1060, "phase": RequestPhase.PROBE}, True),
    ],
)
def test_idle_means_no_first_token_or_end_in_the_final_interval(build_plan, build_record, record_fields, expected):
    """The final interval is from 1,050 s to 1,100 s."""
    assert is_idle_at_end(build_plan(duration_s=1000), [build_record(**record_fields)], window_end_s=1100) is expected


@pytest.mark.parametrize(("duration_s", "expected"), [(899, False), (900, True)])
def test_only_a_full_length_run_can_end_idle(build_plan, duration_s, expected):
    assert is_idle_at_end(build_plan(duration_s=duration_s), [], window_end_s=1000) is expected
