"""Generates traces that resemble a coding agent's, and code-like filler text.

A seed determines the output, so a change to the order of the random draws changes every plan.
"""

import itertools
import random
from collections.abc import Iterator

from m3gate.traffic.traces import Request, StreamedRequest, Subagent, Trace

BLOCK_SIZE = 64
SYSTEM_BLOCK_COUNT = 96
COMPACTED_BLOCK_COUNT = SYSTEM_BLOCK_COUNT + 10
OUTPUT_TOKENS_PER_S = 60
LONG_PAUSE_PROBABILITY = 0.15
COMPACTION_PROBABILITY = 0.05
SUBAGENT_PROBABILITY = 0.1
WORDS = "batch block buffer cache config count entry index item layer limit name node page path queue row size state"
LINE_TEMPLATES = (
    "def {a}_{b}({c}, {a}={n}):",
    "    {a} = {b}.{c}[{n}]",
    "    for {a} in range(len({b})):",
    "        {a}_{c} += {b} * {n}",
    "    if {a} > {n} and not {b}:",
    "        return {c}({a}, {b})",
    "    # keep the {a} of each {b} below its {c}",
    "src/{a}/{b}.py:{n}: changed {c}",
)


def generate_filler_text(seed: int, line_count: int) -> str:
    rng = random.Random(seed)
    words = WORDS.split()
    lines = []
    for _ in range(line_count):
        template = rng.choice(LINE_TEMPLATES)
        lines.append(
            template.format(a=rng.choice(words), b=rng.choice(words), c=rng.choice(words), n=rng.randrange(1000))
        )
    return "\n".join(lines)


def _generate_requests(
    rng: random.Random, unused_ids: Iterator[int], start_s: float, turn_count: int
) -> Iterator[Request]:
    """Each prompt extends the previous one by a response and a tool result, after an occasional compaction."""
    block_ids = list(itertools.islice(unused_ids, SYSTEM_BLOCK_COUNT + rng.randint(10, 120)))
    for _ in range(turn_count):
        output_tokens = 8 + min(int(rng.lognormvariate(5, 1)), 4000)
        latency_s = 1 + output_tokens / OUTPUT_TOKENS_PER_S
        input_tokens = len(block_ids) * BLOCK_SIZE + rng.randrange(BLOCK_SIZE)
        yield StreamedRequest(
            start_s=start_s,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            hash_ids=block_ids,
            latency_s=latency_s,
        )
        mean_pause_s = 30 if rng.random() < LONG_PAUSE_PROBABILITY else 1
        start_s += latency_s + rng.expovariate(1 / mean_pause_s)
        if rng.random() < COMPACTION_PROBABILITY:
            block_ids = block_ids[:COMPACTED_BLOCK_COUNT]
        response_block_count = output_tokens // BLOCK_SIZE + 1
        tool_block_count = min(int(rng.lognormvariate(2.5, 1)), 200)
        block_ids = block_ids + list(itertools.islice(unused_ids, response_block_count + tool_block_count))


def _generate_trace(trace_id: str, rng: random.Random) -> Trace:
    unused_ids = itertools.count()
    entries: list[Request | StreamedRequest | Subagent] = []
    for request in _generate_requests(rng, unused_ids, 0, rng.randint(8, 24)):
        entries.append(request)
        if rng.random() >= SUBAGENT_PROBABILITY:
            continue
        for _ in range(rng.randint(1, 2)):
            requests = list(_generate_requests(rng, unused_ids, request.end_s, rng.randint(2, 5)))
            entries.append(Subagent(start_s=request.end_s, agent_id=f"agent{len(entries)}", requests=requests))
    return Trace(id=trace_id, requests=entries, system_tokens=SYSTEM_BLOCK_COUNT * BLOCK_SIZE)


def generate_traces(seed: int, trace_count: int) -> Iterator[Trace]:
    for index in range(trace_count):
        yield _generate_trace(f"generated-{index}", random.Random(f"{seed}/trace/{index}"))
