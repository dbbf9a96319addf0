"""Has the baseline score probe tokens. Prompt logprobs come from a fresh prefill, never from the prefix cache."""

import aiohttp
import msgspec

from m3gate.checks.probe.batches import Sequence
from m3gate.checks.probe.generate import COMPLETIONS_PATH
from m3gate.client.endpoint import Endpoint
from m3gate.client.response import EXCERPT_BYTES
from m3gate.system.credentials import redact
from m3gate.system.progress import Progress


class _Entry(msgspec.Struct):
    logprob: float | None


class _Choice(msgspec.Struct):
    prompt_logprobs: list[dict[int, _Entry] | None]


class ScoredCompletion(msgspec.Struct):
    choices: tuple[_Choice]


async def request_scores(endpoint: Endpoint, tokens: list[int], timeout_s: float) -> tuple[int, bytes]:
    """Returns the HTTP status and the body."""
    # The salt keeps these blocks out of later requests' cache hits.
    body = {"model": endpoint.model, "prompt": tokens, "max_tokens": 1, "prompt_logprobs": 0, "cache_salt": "scoring"}
    async with (
        endpoint.create_session(aiohttp.ClientTimeout(total=timeout_s)) as session,
        session.post(endpoint.url + COMPLETIONS_PATH, json=body, allow_redirects=False) as response,
    ):
        return response.status, await response.read()


async def _score_sequence(endpoint: Endpoint, sequence: Sequence, timeout_s: float) -> None:
    status, body = await request_scores(endpoint, sequence.tokens, timeout_s)
    if status != 200:
        raise ValueError(f"status {status}: {redact(body.decode(errors='replace'))[:EXCERPT_BYTES]}")
    entries = msgspec.json.decode(body, type=ScoredCompletion).choices[0].prompt_logprobs
    for sample in sequence.samples:
        positions = enumerate(sample.token_ids, sample.prompt_tokens)
        logprobs = [(entries[position] or {})[token].logprob for position, token in positions]
        sample.baseline_logprobs = msgspec.convert(logprobs, list[float])


async def score_sequences(
    endpoint: Endpoint, sequences: list[Sequence], timeout_s: float, progress: Progress
) -> str | None:
    """Stops at the first failure, and returns its cause."""
    try:
        for index, sequence in enumerate(sequences):
            progress.log_throttled(f"scored {index} of {len(sequences)} sequences")
            if sequence.samples:
                await _score_sequence(endpoint, sequence, timeout_s)
    except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError, LookupError) as error:
        return f"{type(error).__name__}: {error}"
    return None
