"""Factories for small plans and records whose expected results can be computed by hand."""

import pytest

from m3gate.client.records import RequestPhase, RequestRecord
from m3gate.client.response import Response
from m3gate.traffic.model import Plan, ScaledTrace, Turn, pack_offsets

BLOCK_SIZE = 16


@pytest.fixture
def build_turn():
    def build(kept_block_count, new_block_ids, system_block_count=0, time_s=0, **fields):
        packed_offsets = pack_offsets([block_id * BLOCK_SIZE for block_id in new_block_ids])
        defaults = {"tail_start": 0, "tail_tokens": 0, "max_tokens": 5, "dependencies": []}
        return Turn(time_s, 0, kept_block_count, packed_offsets, system_block_count, **defaults | fields)

    return build


@pytest.fixture
def build_plan():
    def build(streams=(), scale=1, **fields):
        defaults = {
            "seed": 0,
            "duration_s": 1000,
            "warmup_requests": 0,
            "system_idle_cap_s": 10,
            "trace_idle_cap_s": 10,
            "stall_timeout_s": 10,
            "max_think_s": None,
            "token_zero": "!",
            "pool": ["a"] * 1024,
            "pool_ids": [1] * 1024,
            "traces": [ScaledTrace("trace", scale, BLOCK_SIZE, list(streams))],
            "lane_start_times": [0],
        }
        return Plan(**defaults | fields)

    return build


@pytest.fixture
def build_record():
    def build(request_id="0.0.0.0", phase=RequestPhase.PROFILE, start_s=0, prompt_tokens=None, error=None, **fields):
        response = Response(status=200, prompt_tokens=prompt_tokens, error=error)
        return RequestRecord(id=request_id, phase=phase, body_sha256="", start_s=start_s, response=response, **fields)

    return build
