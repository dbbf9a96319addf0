import hashlib

import msgspec

from m3gate.config.schema import Profile
from m3gate.traffic.planner import build_plan
from m3gate.traffic.tokenizer import load_tokenizer


def build_synthetic_plan(tokenizer_file, seed):
    return build_plan(Profile(max_context=2048, concurrency=4), load_tokenizer(str(tokenizer_file)), seed)


def test_seed_determines_the_plan(tokenizer_file):
    plan = build_synthetic_plan(tokenizer_file, seed=1)
    assert plan == build_synthetic_plan(tokenizer_file, seed=1)
    assert plan != build_synthetic_plan(tokenizer_file, seed=2)
    assert any(len(trace.streams) > 1 for trace in plan.traces)


def test_planned_requests_are_unchanged(tokenizer_file):
    """A new digest means that stored plans are stale, and that timings are not comparable with earlier runs."""
    plan = build_synthetic_plan(tokenizer_file, seed=1)
    digest = hashlib.sha256(msgspec.json.encode([plan.pool_ids, plan.traces, plan.lane_start_times])).hexdigest()
    assert digest == "e3fca57a4f56e5064e0371084c82f8feec1846d37bfc2a2029aa754e3c90fea3"
