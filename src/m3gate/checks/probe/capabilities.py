"""Asks a server what it can do for the probe. A clear refusal is an answer, and any other failure is evidence."""

from dataclasses import dataclass

import aiohttp
import msgspec

from m3gate.checks.probe.generate import COMPLETIONS_PATH, MIN_PROMPT_TOKENS
from m3gate.checks.probe.score import ScoredCompletion, request_scores
from m3gate.client.client import Client
from m3gate.client.records import RequestPhase, RequestRecord
from m3gate.client.response import BARE_NONFINITE, EXCERPT_BYTES, FLOOR_LOGPROB, Response
from m3gate.scanning.findings import FindingKind
from m3gate.scanning.responses import find_first_symptom
from m3gate.system.credentials import redact
from m3gate.traffic.model import Plan

REFUSAL_STATUSES = (400, 404, 405, 422, 501)
TOKEN_OPTIONS: tuple[dict[str, int], ...] = ({"logprobs": 0, "return_token_ids": True}, {"return_token_ids": True}, {})
TOKEN_COUNT = 4
COLD_START_FACTOR = 3  # a first request may compile kernels, so it gets this many stall timeouts


@dataclass
class Capabilities:
    token_options: dict[str, int] | None = None  # None: it answers no completion request
    token_refusal: str | None = None  # why it gives no token ids
    scoring_refusal: str | None = None  # why it gives no prompt logprobs


def _is_refusal(response: Response) -> bool:
    symptom = find_first_symptom(response)
    return response.status in REFUSAL_STATUSES and not (symptom and symptom.kind == FindingKind.NONFINITE)


def _describe_response(response: Response) -> str:
    return f"{COMPLETIONS_PATH} answered with status {response.status}: {redact(response.error or '')}"


async def _detect_token_options(client: Client, prompt: list[int], option_sets: list[dict[str, int]]) -> Capabilities:
    for index, options in enumerate(option_sets):
        body = {"prompt": prompt, "max_tokens": TOKEN_COUNT, "seed": 0, **options}
        record = await client.send_request(
            COMPLETIONS_PATH, f"capability.{index}", RequestPhase.PROBE, body, TOKEN_COUNT, {}
        )
        if _is_refusal(record.response):
            continue
        client.append_record(record)
        if record.failed:
            return Capabilities(token_refusal=_describe_response(record.response))
        if not record.response.token_ids:
            return Capabilities(options, token_refusal="it does not support return_token_ids")
        return Capabilities(options)
    # A chat-only server. Its run still needs one response to scan.
    await client.send_chat(
        "capability.chat", RequestPhase.PROBE, [{"role": "user", "content": "Hello"}], TOKEN_COUNT, "capability"
    )
    return Capabilities(token_refusal=_describe_response(record.response))


def _has_nonfinite_scores(body: bytes, completion: ScoredCompletion | None) -> bool:
    if completion is None:
        return bool(BARE_NONFINITE.search(body))
    entries = [entry for position in completion.choices[0].prompt_logprobs[1:] for entry in (position or {}).values()]
    return any(entry.logprob is None or entry.logprob <= FLOOR_LOGPROB for entry in entries)


async def _detect_scoring_refusal(client: Client, prompt: list[int]) -> str | None:
    response = Response()
    record = RequestRecord(
        id="capability.scoring",
        phase=RequestPhase.PROBE,
        body_sha256="",
        start_s=client.get_elapsed_s(),
        response=response,
    )
    try:
        response.status, body = await request_scores(client.endpoint, prompt, client.stall_timeout_s)
    except (aiohttp.ClientError, OSError) as error:
        body = repr(error).encode()
    if response.status == 200:
        try:
            completion = msgspec.json.decode(body, type=ScoredCompletion)
        except msgspec.DecodeError:
            completion = None
        if not _has_nonfinite_scores(body, completion):
            return None if completion else "it does not support prompt_logprobs"
        body = b"non-finite prompt logprobs: " + body
    response.error = body[:EXCERPT_BYTES].decode(errors="replace")
    if not _is_refusal(response):
        record.end_s = client.get_elapsed_s()
        client.append_record(record)
    return _describe_response(response)


async def detect_capabilities(
    client: Client, plan: Plan, stall_timeout_s: float, requires_logprobs: bool
) -> Capabilities:
    """With `requires_logprobs`, a refusal is not followed by a request for less."""
    client.stall_timeout_s = COLD_START_FACTOR * stall_timeout_s
    prompt = plan.pool_ids[:MIN_PROMPT_TOKENS]
    option_sets = list(TOKEN_OPTIONS[:1] if requires_logprobs else TOKEN_OPTIONS)
    capabilities = await _detect_token_options(client, prompt, option_sets)
    if capabilities.token_options is not None:
        capabilities.scoring_refusal = await _detect_scoring_refusal(client, prompt)
    return capabilities
