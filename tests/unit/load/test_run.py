"""The failure limits that stop a run early."""

import asyncio
import io

import pytest

from m3gate.client.client import Client
from m3gate.client.endpoint import Endpoint
from m3gate.load.run import find_early_stop_reason

CONSECUTIVE_LIMIT = "8 requests in a row failed"
RATE_LIMIT = "over 10% of the requests failed"


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ("F" * 7, None),
        ("." * 100 + "F" * 8, CONSECUTIVE_LIMIT),
        ("." * 100 + "F" * 7 + ".F", None),
        ("F." * 8 + "." * 64, None),
        ("F." * 8 + "." * 63, RATE_LIMIT),
    ],
    ids=["7_failures", "8_consecutive", "success_resets_the_count", "8_of_80", "8_of_79"],
)
def test_early_stop_limits(build_record, outcomes, expected):
    """In `outcomes`, F is a failed request and a dot is a successful one. No request is sent."""

    async def append_records():
        client = Client(Endpoint("http://127.0.0.1", "m3"), io.BytesIO(), stall_timeout_s=1)
        async with client.session:
            for outcome in outcomes:
                client.append_record(build_record(error="engine dead" if outcome == "F" else None))
        return client

    assert find_early_stop_reason(asyncio.run(append_records())) == expected
