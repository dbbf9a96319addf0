"""Checks the structure, the tokens and the logprobs of one response. The topic of its text is never a finding."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from m3gate.client.response import Response
from m3gate.scanning.findings import FindingCollector, FindingKind

# With NaN logits, the sampler returns token id 0 at every later step. In most tokenizers its text is NUL or "!".
DEFAULT_TOKEN_ZERO = "!"
SHORT_RUN_LENGTH = 3  # for NULs, and for a response that consists only of token 0
LONG_RUN_LENGTH = 8  # for the end of a response; valid text has shorter runs, and comment banners in the middle
MIN_TOKENS_FOR_CONTENT = 8  # fewer tokens may all be control tokens or parts of a character
CONTEXT_CHARACTERS = 60
QUOTED_RUN_CHARACTERS = 12
NONFINITE_ERROR = re.compile(r"out of range float|\bnans?\b|non-?finite|`inf`", re.IGNORECASE)
SGLANG_NAN_STOP = "NaN happened"
THINKING_MARKER = re.compile(r"</?(mm:)?think>")
NORMAL_FINISH_REASONS = ("stop", "length", "tool_calls", "function_call")
# The special tokens of DeepSeek, ChatML and Llama 3, of SentencePiece and BERT, and of MiniMax.
FINAL_SPECIAL_TOKEN = re.compile(
    r"(<[|\uff5c][^<>\s]+[|\uff5c]>|</?s>|<(unk|pad|bos|eos)>|\[(PAD|UNK|g?MASK)\]|\]~!?b\[|\]~b\]|\]!p~\[|\[e~\[)\Z"
)
END_TOKEN = re.compile(r"end|eo[stm]|</s>|e~", re.IGNORECASE)
NO_TEXT_NOTE = "it has no output text, so NaN output would not show"


class Symptom(NamedTuple):
    kind: FindingKind
    summary: str  # symptoms with the same summary are counted as one finding
    detail: str = ""


def _find_token_zero_run(text: str, token_zero: str | None) -> int:
    """Returns the offset of a run of token 0 in `text`, or -1."""
    if "\0" in text:
        return text.find("\0" * SHORT_RUN_LENGTH) if text.strip("\0") else 0
    token = DEFAULT_TOKEN_ZERO if token_zero is None else token_zero
    if not token:
        return -1
    is_whole_text = text.startswith(token * SHORT_RUN_LENGTH) and not text.replace(token, "")
    if is_whole_text or text.endswith(token * LONG_RUN_LENGTH):
        return len(text.rstrip(token))
    return -1


def _find_text_symptoms(text: str, token_zero: str | None, ignores_eos: bool) -> Iterator[Symptom]:
    """With `ignores_eos`, a healthy model may repeat a special token after the end of its turn."""
    run_start = _find_token_zero_run(text, token_zero)
    if run_start >= 0:
        excerpt = text[max(run_start - CONTEXT_CHARACTERS, 0) : run_start + QUOTED_RUN_CHARACTERS]
        yield Symptom(FindingKind.NONFINITE, "a run of token 0, which is what NaN logits give", excerpt)
    token = FINAL_SPECIAL_TOKEN.search(text[-CONTEXT_CHARACTERS:])
    if token and text.endswith(token[0] * LONG_RUN_LENGTH):
        may_be_token_zero = token_zero is None and not END_TOKEN.search(token[0])
        if may_be_token_zero or not ignores_eos:
            yield Symptom(FindingKind.NONFINITE, "a run of one special token, which is what NaN logits give", token[0])


def _has_zero_id_run(token_ids: list[int]) -> bool:
    run_lengths = (len(list(run)) for token_id, run in itertools.groupby(token_ids) if token_id == 0)
    return any(length >= min(LONG_RUN_LENGTH, len(token_ids)) for length in run_lengths)


def _find_nonfinite_symptoms(response: Response, token_zero: str | None) -> Iterator[Symptom]:
    kind = FindingKind.NONFINITE
    for text in (response.text, response.reasoning, *response.choice_texts):
        yield from _find_text_symptoms(text, token_zero, ignores_eos=response.forced_token_count is not None)
    if _has_zero_id_run(response.token_ids):
        yield Symptom(kind, "a run of token id 0, which is what NaN logits give")
    if response.invalid_logprob_count:
        yield Symptom(
            kind, "sampled tokens with a null, NaN or -9999 logprob", f"{response.invalid_logprob_count} of them"
        )
    if response.matched_stop == SGLANG_NAN_STOP:
        yield Symptom(kind, f'the engine stopped on "{SGLANG_NAN_STOP}"')
    if response.error and NONFINITE_ERROR.search(response.error):
        yield Symptom(kind, "an error about non-finite values", response.error)


def _find_usage_errors(response: Response) -> Iterator[str]:
    prompt_tokens = response.prompt_tokens
    completion_tokens = response.completion_tokens
    if prompt_tokens is None or completion_tokens is None:
        if response.usage_requested:
            yield "usage was requested, but is missing"
        return
    if response.total_tokens not in (None, prompt_tokens + completion_tokens):
        yield f"total_tokens is {response.total_tokens}, not {prompt_tokens} + {completion_tokens}"
    if (response.reasoning_tokens or 0) > completion_tokens or (response.cached_tokens or 0) > prompt_tokens:
        yield "reasoning_tokens exceeds completion_tokens, or cached_tokens exceeds prompt_tokens"
    if response.token_ids and len(response.token_ids) != completion_tokens:
        yield f"completion_tokens is {completion_tokens}, but there are {len(response.token_ids)} token ids"
    if response.forced_token_count not in (None, completion_tokens):
        yield f"completion_tokens is {completion_tokens}, but ignore_eos requires {response.forced_token_count}"


def _find_parser_symptoms(response: Response) -> Iterator[Symptom]:
    """Finds faults of the server's reasoning parser and tool call parser."""
    kind = FindingKind.SERVING_ERROR
    if response.reasoning and (marker := THINKING_MARKER.search(response.text)):
        yield Symptom(kind, "a thinking marker in the content, with the reasoning parser on", marker[0])
    if response.tool_call_error:
        yield Symptom(kind, "a malformed tool call", response.tool_call_error)


def _find_serving_symptoms(response: Response) -> Iterator[Symptom]:
    kind = FindingKind.SERVING_ERROR
    if response.status != 200:
        summary = f"HTTP status {response.status}" if response.status else "no response"
        yield Symptom(kind, summary, response.error or "")
    if response.error:
        yield Symptom(kind, "an error in the middle of a response", response.error)
    if not response.finish_reasons or response.unfinished_choice_count:
        yield Symptom(kind, "the response ended with no finish reason")
    if response.streamed and not response.done:
        yield Symptom(kind, "the stream ended with no [DONE]")
    for reason in set(response.finish_reasons).difference(NORMAL_FINISH_REASONS):
        yield Symptom(kind, "an abnormal finish reason", reason)
    for usage_error in _find_usage_errors(response):
        yield Symptom(kind, "wrong token counts", usage_error)
    if response.forced_token_count is None:  # with ignore_eos, a healthy model may start another turn
        yield from _find_parser_symptoms(response)
    has_content = response.text or response.reasoning or response.token_ids or response.has_tool_calls
    if not has_content and (response.completion_tokens or 0) >= MIN_TOKENS_FOR_CONTENT:
        yield Symptom(kind, "usage counts tokens, but the response has no content")


def find_first_symptom(response: Response, token_zero: str | None = None) -> Symptom | None:
    """Non-finite symptoms come first. `token_zero` is the text of token id 0, if the tokenizer is known."""
    symptoms = itertools.chain(_find_nonfinite_symptoms(response, token_zero), _find_serving_symptoms(response))
    return next(symptoms, None)


def _report_symptom(collector: FindingCollector, line_number: int, symptom: Symptom | None) -> None:
    if symptom:
        excerpt = f"{symptom.summary}: {symptom.detail}" if symptom.detail else symptom.summary
        collector.add_finding(symptom.kind, line_number, excerpt, key=symptom.summary)


def scan_response(
    collector: FindingCollector, line_number: int, response: Response, token_zero: str | None = None
) -> None:
    collector.report.checked += 1
    _report_symptom(collector, line_number, find_first_symptom(response, token_zero))


def scan_cancelled_response(collector: FindingCollector, line_number: int, response: Response) -> None:
    """The client truncated this response, so only non-finite output is a finding."""
    _report_symptom(collector, line_number, next(_find_nonfinite_symptoms(response, token_zero=None), None))


def scan_output_text(collector: FindingCollector, line_number: int, text: str) -> None:
    """Scans text that a benchmark saved without the rest of its response. Benchmarks set ignore_eos."""
    _report_symptom(collector, line_number, next(_find_text_symptoms(text, token_zero=None, ignores_eos=True), None))


def report_request_error(collector: FindingCollector, line_number: int, message: str, count: int = 1) -> None:
    """Reports an error message that a benchmark saved. If it is a traceback, its last line names the cause."""
    kind = FindingKind.NONFINITE if NONFINITE_ERROR.search(message) else FindingKind.SERVING_ERROR
    last_line = message.strip().rpartition("\n")[2]
    collector.add_finding(kind, line_number, f"a request failed: {last_line}", count)
