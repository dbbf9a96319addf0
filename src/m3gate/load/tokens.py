"""Detects a tokenizer that differs from the server's, which would give prompts of the wrong length."""

import contextlib

import aiohttp
import msgspec

from m3gate.client.endpoint import Endpoint
from m3gate.system.outcome import InputError
from m3gate.traffic.model import Plan

SAMPLE_TOKEN_COUNT = 200
RELATIVE_TOLERANCE = 0.05


class _TokenizeResponse(msgspec.Struct):
    tokens: list[int]


async def _fetch_token_count(endpoint: Endpoint, text: str) -> int | None:
    """Calls the `/tokenize` route of vLLM, SGLang and llama.cpp. Returns None if the server does not support it."""
    body = {"model": endpoint.model, "prompt": text, "content": text}  # llama.cpp reads `content`
    with contextlib.suppress(aiohttp.ClientError, OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        async with (
            endpoint.create_session() as session,
            session.post(f"{endpoint.url}/tokenize", json=body, allow_redirects=False) as response,
        ):
            return len(msgspec.json.decode(await response.read(), type=_TokenizeResponse).tokens)
    return None


async def check_tokenizer(endpoint: Endpoint, plan: Plan, tokenizer_name: str) -> None:
    """Raises InputError if the server's token count for a sample of the plan's text is outside the tolerance."""
    token_count = await _fetch_token_count(endpoint, "".join(plan.pool[:SAMPLE_TOKEN_COUNT]))
    if token_count is not None and abs(token_count / SAMPLE_TOKEN_COUNT - 1) > RELATIVE_TOLERANCE:
        raise InputError(
            f"{tokenizer_name} is not the server's tokenizer: it counts {SAMPLE_TOKEN_COUNT} tokens in a text in which "
            f"{endpoint.url} counts {token_count}"
        )
