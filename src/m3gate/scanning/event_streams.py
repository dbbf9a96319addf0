"""Splits the server-sent events of a capture into responses, and scans each."""

import re

from m3gate.client.response import Response, ResponseParser
from m3gate.scanning.findings import FindingCollector
from m3gate.scanning.responses import scan_response

DONE = "[DONE]"
CHUNK_ID = re.compile(r'\s*\{\s*"id":\s*"([^"]*)"')
FIRST_CHUNK = re.compile(r'"role":\s*"assistant"')
OPENAI_KEY = re.compile(r'"(choices|error)"')


class _EventStream:
    def __init__(self, line_number: int) -> None:
        self.parser = ResponseParser(Response(status=200, streamed=True))
        self.first_line_number = line_number
        self.fault_line_number: int | None = None
        self.chunk_id: str | None = None
        self.has_stable_id = False  # some servers give each chunk a different id
        self.has_openai_chunk = False
        self.has_other_chunk = False


class EventStreamSplitter:
    def __init__(self, collector: FindingCollector) -> None:
        self._collector = collector
        self._stream: _EventStream | None = None

    @property
    def is_open(self) -> bool:
        return self._stream is not None

    def _open_stream(self, line_number: int) -> _EventStream:
        self._stream = self._stream or _EventStream(line_number)
        return self._stream

    def add_error_event(self, line_number: int) -> None:
        self._open_stream(line_number).parser.set_error("an error event")

    def add_data(self, line_number: int, data: str) -> None:
        match = CHUNK_ID.match(data)
        chunk_id = match[1] if match else None
        if self._starts_next_response(chunk_id, data):
            self.close_stream()
        stream = self._open_stream(line_number)
        if chunk_id:
            stream.has_stable_id |= chunk_id == stream.chunk_id
            stream.chunk_id = chunk_id
        stream.parser.parse_event(data.encode(errors="replace"))
        response = stream.parser.response
        has_fault = response.error or response.invalid_logprob_count or r"\u0000" in data
        if has_fault and stream.fault_line_number is None:
            stream.fault_line_number = line_number
        if data == DONE:
            self.close_stream()
        elif OPENAI_KEY.search(data):
            stream.has_openai_chunk = True
        else:
            stream.has_other_chunk = True

    def _starts_next_response(self, chunk_id: str | None, data: str) -> bool:
        """A truncated stream has no [DONE], and must not be completed by that of the next response."""
        stream = self._stream
        if not (stream and stream.chunk_id and chunk_id) or chunk_id == stream.chunk_id:
            return False
        return stream.has_stable_id or bool(FIRST_CHUNK.search(data))

    def close_stream(self) -> None:
        stream = self._stream
        if stream is None:
            return
        self._stream = None
        response = stream.parser.finish()
        if stream.has_other_chunk and not (stream.has_openai_chunk or response.error):
            self._collector.mark_incomplete(
                stream.first_line_number, "the events are not OpenAI-style completion chunks"
            )
        else:
            scan_response(self._collector, stream.fault_line_number or stream.first_line_number, response)
