"""Parses OpenAI-style completion responses, for both the replayer and the scanner."""

import re
from collections import defaultdict

import msgspec

from m3gate.client.tool_calls import FunctionFragment, ToolCallAssembler, ToolCallFragment

FLOOR_LOGPROB = -9999.0  # vLLM reports -inf and NaN as this value
BARE_NONFINITE = re.compile(rb"[:,\[]\s*(NaN|-?Infinity)\s*[,}\]]")
EXCERPT_BYTES = 600


class Response(msgspec.Struct, kw_only=True, omit_defaults=True):
    status: int | None = None  # None if no response was received
    streamed: bool = False
    done: bool = False  # the stream ended with [DONE]
    error: str | None = None
    finish_reasons: list[str] = []
    matched_stop: str | None = msgspec.field(default=None, name="stop_matched")
    text: str = ""
    reasoning: str = ""
    choice_texts: list[str] = []  # each choice's text and reasoning, if there are several choices
    unfinished_choice_count: int = msgspec.field(default=0, name="unfinished_choices")
    has_tool_calls: bool = msgspec.field(default=False, name="tool_calls")
    tool_call_error: str | None = None
    token_ids: list[int] = []
    logprobs: list[float] = []
    invalid_logprob_count: int = msgspec.field(default=0, name="bad_logprobs")  # null, NaN or -9999
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    # From the request, if it is known. The token count is forced if the request set `ignore_eos`.
    forced_token_count: int | None = msgspec.field(default=None, name="exact_tokens")
    usage_requested: bool = msgspec.field(default=False, name="usage_asked")


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCallFragment] | None = None
    function_call: FunctionFragment | None = None


class _TokenLogprob(msgspec.Struct, gc=False):
    logprob: float | None = None


class _Logprobs(msgspec.Struct, gc=False):
    content: list[_TokenLogprob] | None = None
    token_logprobs: list[float | None] | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    logprobs: _Logprobs | None = None
    token_ids: list[int] | None = None
    finish_reason: str | None = None
    matched_stop: int | str | None = None


class _TokenDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    reasoning_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: object = None
    kind: str | None = msgspec.field(default=None, name="object")


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class _ChoiceState:
    """The parts of one choice that have been received."""

    __slots__ = ("finish_reason", "reasoning_parts", "text_parts", "tool_calls")

    def __init__(self) -> None:
        self.text_parts: list[str] = []
        self.reasoning_parts: list[str] = []
        self.tool_calls: ToolCallAssembler | None = None
        self.finish_reason: str | None = None

    def find_tool_call_error(self) -> str | None:
        if self.tool_calls is None:
            expects_call = self.finish_reason in ("tool_calls", "function_call")
            return f"the finish reason is {self.finish_reason}, but there is no tool call" if expects_call else None
        return None if self.finish_reason == "length" else self.tool_calls.find_error()


class ResponseParser:
    """Fills in `response` from the bytes of an event stream (`feed`), or from JSON documents (`parse_event`)."""

    def __init__(self, response: Response) -> None:
        self.response = response
        self._choices: dict[int, _ChoiceState] = defaultdict(_ChoiceState)
        self._partial_line = bytearray()

    def feed(self, data: bytes) -> bool:
        """Returns whether `data` completed an event that has content."""
        *lines, remainder = data.replace(b"\r", b"\n").split(b"\n")  # CRLF adds a blank line, which has no effect
        if lines and self._partial_line:
            lines[0] = b"".join([self._partial_line, lines[0]])
            self._partial_line.clear()
        self._partial_line += remainder
        has_content = False
        for line in lines:
            if line.startswith(b"data:"):
                has_content |= self.parse_event(line.removeprefix(b"data:"))
        return has_content

    def parse_event(self, data: bytes | bytearray) -> bool:
        """Parses the data of one event, or a non-streamed body. Returns whether it has content."""
        try:
            chunk = _decode_chunk(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return self._parse_non_json(bytes(data.strip()))
        if chunk.error or chunk.kind == "error":
            self.set_error(data[:EXCERPT_BYTES].decode(errors="replace").strip())
        if chunk.usage:
            self._set_usage(chunk.usage)
        has_content = False
        for choice in chunk.choices or ():
            has_content |= self._add_choice(choice)
        return has_content

    def _parse_non_json(self, data: bytes) -> bool:
        if data == b"[DONE]":
            self.response.done = True
        elif BARE_NONFINITE.search(data):
            self.response.invalid_logprob_count += 1
            valid_json = BARE_NONFINITE.sub(lambda match: match[0].replace(match[1], b"0"), data)
            return self.parse_event(valid_json)
        elif data:
            self.set_error(f"unreadable data: {data[:EXCERPT_BYTES].decode(errors='replace')}")
        return False

    def _add_choice(self, choice: _Choice) -> bool:
        """Returns whether `choice` has content."""
        response = self.response
        state = self._choices[choice.index or 0]
        if choice.finish_reason:
            state.finish_reason = choice.finish_reason
            response.finish_reasons.append(choice.finish_reason)
            response.matched_stop = choice.matched_stop if isinstance(choice.matched_stop, str) else None
        if choice.logprobs:
            self._add_logprobs(choice.logprobs, is_continuation=response.streamed and bool(state.text_parts))
        if choice.token_ids:
            response.token_ids += choice.token_ids

        message = choice.delta or choice.message
        if message:
            text = message.content
            reasoning = message.reasoning or message.reasoning_content
        else:
            text = choice.text
            reasoning = None
        if text:
            state.text_parts.append(text)
        if reasoning:
            state.reasoning_parts.append(reasoning)
        if message and (message.tool_calls or message.function_call):
            fragments = message.tool_calls or [ToolCallFragment(function=message.function_call)]
            state.tool_calls = state.tool_calls or ToolCallAssembler()
            state.tool_calls.add_fragments(fragments, is_delta=choice.delta is not None)
            response.has_tool_calls = True
            return True
        return bool(text or reasoning or choice.token_ids)

    def _add_logprobs(self, logprobs: _Logprobs, is_continuation: bool) -> None:
        completion_values = logprobs.token_logprobs or []
        if not is_continuation and len(completion_values) > 1 and completion_values[0] is None:
            completion_values = completion_values[1:]  # the first token of an echoed prompt has no logprob
        chat_values = [token.logprob for token in logprobs.content or ()]
        values = chat_values + completion_values
        valid_values = [value for value in values if value is not None and value > FLOOR_LOGPROB]
        self.response.logprobs += valid_values
        self.response.invalid_logprob_count += len(values) - len(valid_values)

    def _set_usage(self, usage: _Usage) -> None:
        response = self.response
        response.prompt_tokens = usage.prompt_tokens
        response.completion_tokens = usage.completion_tokens
        response.total_tokens = usage.total_tokens
        response.cached_tokens = (usage.prompt_tokens_details or _TokenDetails()).cached_tokens
        response.reasoning_tokens = (usage.completion_tokens_details or usage).reasoning_tokens

    def set_error(self, message: str) -> None:
        """Only the first error is kept."""
        self.response.error = self.response.error or message

    def finish(self) -> Response:
        """Parses an unterminated last line, joins the parts of each choice, and returns the response."""
        self.feed(b"\n")
        response = self.response
        states = self._choices.values()
        texts = ["".join(state.text_parts) for state in states]
        reasoning_texts = ["".join(state.reasoning_parts) for state in states]
        response.text = "".join(texts)
        response.reasoning = "".join(reasoning_texts)
        if len(states) > 1:
            response.choice_texts = [text for text in texts + reasoning_texts if text]
            response.unfinished_choice_count = sum(state.finish_reason is None for state in states)
        tool_call_errors = (state.find_tool_call_error() for state in states)
        response.tool_call_error = next((error for error in tool_call_errors if error), None)
        return response
