"""Has an arm decode the probe's batches."""

import asyncio
import itertools
import random

from m3gate.checks.base import ServerHandle
from m3gate.checks.pair_record import Sample
from m3gate.checks.probe.batches import Batch, Sequence
from m3gate.client.client import Client
from m3gate.client.records import RequestPhase
from m3gate.config.schema import BLOCK_SIZE, Config
from m3gate.traffic.model import Plan

COMPLETIONS_PATH = "/v1/completions"
MIN_PROMPT_TOKENS = 20
FOLLOW_UP_TOKENS = 24


def _compute_long_lengths(config: Config) -> list[int]:
    request_count = config.probe.requests
    lengths = [config.longest_probe_tokens]
    for index in range(request_count - 1):
        length = min(int(config.model.selection_horizon * (1.5 + index / request_count)), config.longest_probe_tokens)
        # The response must complete a cache block, or the follow-up would reuse nothing that decoding wrote.
        block_boundary = length // BLOCK_SIZE * BLOCK_SIZE
        lengths.append(block_boundary - config.probe.new_tokens // 2 + index % 8)
    return lengths


def _compute_mixed_lengths(config: Config) -> list[int]:
    request_count = config.probe.requests
    length_range = min(2 * config.model.selection_horizon, config.longest_probe_tokens) - MIN_PROMPT_TOKENS
    return [MIN_PROMPT_TOKENS + length_range * index // (request_count - 1) for index in range(request_count)]


def _draw_filler(plan: Plan, rng: random.Random, token_count: int) -> list[int]:
    start = rng.randrange(len(plan.pool_ids))
    return list(itertools.islice(itertools.cycle(plan.pool_ids), start, start + token_count))


async def _decode(client: Client, batch: Batch, index: int, sequence: Sequence, options: dict[str, int]) -> None:
    # Sampling at temperature 1 keeps the tokens uncertain. Greedy text loops, and then any kernel predicts it.
    body = {"prompt": sequence.tokens, "temperature": 1.0, "top_p": 1.0, **options}
    token_count = options["max_tokens"]
    record = await client.send_and_record(
        COMPLETIONS_PATH, f"{batch}.{index}", RequestPhase.PROBE, body, token_count, {}
    )
    response = record.response
    is_complete = len(response.token_ids) == token_count and len(response.logprobs) in (0, token_count)
    if not (record.ttft_s and record.latency_s and is_complete) or response.invalid_logprob_count:
        return
    sample = Sample(
        batch=batch,
        request=index,
        prompt_tokens=len(sequence.tokens),
        cached_tokens=response.cached_tokens or 0,
        decoding_s=(record.start_s + record.ttft_s, record.start_s + record.latency_s),
        token_ids=response.token_ids,
        logprobs=response.logprobs,
    )
    sequence.samples.append(sample)
    sequence.tokens += response.token_ids


async def generate_sequences(server: ServerHandle, config: Config, token_options: dict[str, int]) -> list[Sequence]:
    """A request that fails leaves no sample. The scan judges its record."""
    client = server.client
    client.stall_timeout_s = config.probe.stall_timeout_s
    rng = random.Random(f"{server.plan.seed}/probe/{server.pair}")
    long_sequences = [Sequence(_draw_filler(server.plan, rng, length), []) for length in _compute_long_lengths(config)]
    mixed_sequences = [
        Sequence(_draw_filler(server.plan, rng, length), []) for length in _compute_mixed_lengths(config)
    ]
    for batch in Batch:
        sequences = mixed_sequences if batch == Batch.MIXED else long_sequences
        if batch == Batch.CACHED:
            for sequence in sequences:
                sequence.tokens += _draw_filler(server.plan, rng, FOLLOW_UP_TOKENS)
        requests = []
        for index, sequence in enumerate(sequences):
            options = {"max_tokens": config.probe.new_tokens, "seed": rng.getrandbits(31), **token_options}
            requests.append(_decode(client, batch, index, sequence, options))
        earlier_failure_count = client.failure_count
        await asyncio.gather(*requests)
        if client.failure_count > earlier_failure_count:  # a hung server would cost a timeout for each batch
            break
    return long_sequences + mixed_sequences
