"""How a lane and its sessions react to a failed request."""

import asyncio

import pytest

from m3gate.load.lane import Lane
from m3gate.load.pacing import Pacer
from m3gate.traffic.prompts import TokenPool

OVERFLOW_MESSAGES = [
    "This model's maximum context length is 4096 tokens.",
    "The decoder prompt is longer than the maximum model length of 4096.",
    "the request exceeds the available context size",
    "prompt is too long",
]
SECOND_SESSION_REQUEST = "0.1.0.0"


class ScriptedClient:
    """Fails the requests in `errors`, and stops the pacer at the first request of the second session."""

    def __init__(self, pacer, errors, build_record):
        self.request_ids = []
        self._pacer = pacer
        self._errors = errors
        self._build_record = build_record

    async def send_chat(self, request_id, phase, messages, token_count, correlation_id):
        self.request_ids.append(request_id)
        if request_id == SECOND_SESSION_REQUEST:
            self._pacer.stop()
        await asyncio.sleep(0)
        return self._build_record(request_id, phase, error=self._errors.get(request_id))


@pytest.fixture
def run_lane(build_record):
    """Returns the ids of the requests that were sent, and the reason for an early stop."""

    async def run(plan, errors):
        pacer = Pacer(plan.system_idle_cap_s, plan.trace_idle_cap_s, max_think_s=0)
        client = ScriptedClient(pacer, errors, build_record)
        lane = Lane(0, plan, TokenPool(plan.pool), client, pacer)
        async with asyncio.timeout(60):  # turns a deadlock into a failure
            await lane.session.warm_cache(plan.warmup_requests)
            await lane.replay_traces(skipped_delay_s=0)
        return client.request_ids, pacer.stop_reason

    return lambda plan, errors: asyncio.run(run(plan, errors))


@pytest.fixture
def three_turns(build_turn):
    return [build_turn(index, [index], time_s=index) for index in range(3)]


@pytest.mark.parametrize("message", OVERFLOW_MESSAGES)
def test_a_context_overflow_ends_the_session_but_not_the_run(run_lane, build_plan, three_turns, message):
    request_ids, stop_reason = run_lane(build_plan([three_turns]), {"0.0.0.1": message})
    assert request_ids == ["0.0.0.0", "0.0.0.1", SECOND_SESSION_REQUEST]
    assert stop_reason is None


def test_another_error_does_not_end_the_session(run_lane, build_plan, three_turns):
    request_ids, _ = run_lane(build_plan([three_turns]), {"0.0.0.1": "engine dead"})
    assert request_ids == ["0.0.0.0", "0.0.0.1", "0.0.0.2", SECOND_SESSION_REQUEST]


def test_a_subagents_overflow_unblocks_the_waiting_parent(run_lane, build_plan, build_turn, three_turns):
    parent_turns = [build_turn(0, [8], spawns=[1]), build_turn(1, [9], time_s=5, dependencies=[(1, 3)])]
    request_ids, _ = run_lane(build_plan([parent_turns, three_turns]), {"0.0.1.0": OVERFLOW_MESSAGES[0]})
    assert request_ids == ["0.0.0.0", "0.0.1.0", SECOND_SESSION_REQUEST]


def test_a_failed_warmup_request_stops_the_run(run_lane, build_plan, three_turns):
    plan = build_plan([three_turns], lane_start_times=[0.5])
    assert run_lane(plan, {"0.0.0.0": "engine dead"}) == (["0.0.0.0"], "a warm-up request failed")
