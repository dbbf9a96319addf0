"""Reads the export of AIPerf, and of the AgentX harness built on it, as request records."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from m3gate.client.records import RequestPhase, RequestRecord
from m3gate.client.response import Response, ResponseParser
from m3gate.system.bounded_input import read_nonblank_lines
from m3gate.system.outcome import InputError

MAX_LINE_BYTES = 256 << 20
NO_CONTENT_ERROR = "InvalidInferenceResultError"


class ExportError(msgspec.Struct):
    code: int | None = None
    type: str | None = None
    message: str = ""


class _Packet(msgspec.Struct):
    name: str = ""
    value: str | None = None


class _Message(msgspec.Struct):
    perf_ns: int = 0
    packets: list[_Packet] = []
    text: str | None = None


class _Payload(msgspec.Struct):
    stream: bool = False
    ignore_eos: bool = False
    max_completion_tokens: int | None = None
    max_tokens: int | None = None
    stream_options: dict[str, Any] | None = None


class ExportMetric(msgspec.Struct):
    value: Any = None


class _Metadata(msgspec.Struct):
    x_request_id: str | None = None
    benchmark_phase: str | None = None
    source_trace_id: str | None = None  # only in a replay of traces
    request_start_ns: int = 0
    request_end_ns: int = 0
    was_cancelled: bool = False
    was_failed: bool = False
    context_overflow_skip: bool = False

    @property
    def phase(self) -> RequestPhase:
        return RequestPhase.WARMUP if self.benchmark_phase == "warmup" else RequestPhase.PROFILE


class ExportLine(msgspec.Struct):
    """A line of the records export or of the raw export. Only the raw export has `responses`."""

    metadata: _Metadata
    error: ExportError | None = None
    status: int | None = None
    start_perf_ns: int = 0
    payload: _Payload | None = None
    responses: list[_Message] | None = None
    metrics: dict[str, ExportMetric] = {}


def _is_textless_token(error: ExportError, response: Response) -> bool:
    """The harness rejects a response with no text, but one token may be a control token or part of a character."""
    return error.type == NO_CONTENT_ERROR and response.forced_token_count == response.completion_tokens == 1


def build_record(line: ExportLine) -> RequestRecord:
    payload = line.payload or _Payload(stream=True)
    max_tokens = payload.max_completion_tokens or payload.max_tokens
    response = Response(
        status=line.status,
        streamed=payload.stream,
        forced_token_count=max_tokens if payload.ignore_eos else None,
        usage_requested=bool((payload.stream_options or {}).get("include_usage")),
    )
    metadata = line.metadata
    record = RequestRecord(
        id=str(metadata.x_request_id),
        phase=metadata.phase,
        body_sha256="",
        start_s=metadata.request_start_ns / 1e9,
        end_s=metadata.request_end_ns / 1e9,
        response=response,
    )
    parser = ResponseParser(response)
    for message in line.responses or ():
        events = [packet.value for packet in message.packets if packet.name == "data"]
        for data in (message.text, *events):
            if parser.parse_event((data or "").encode()):
                record.latency_s = (message.perf_ns - line.start_perf_ns) / 1e9
                record.ttft_s = record.ttft_s or record.latency_s
    if line.error and not _is_textless_token(line.error, response):
        parser.set_error(line.error.message or line.error.type or "an error with no message")
    parser.finish()
    return record


def read_export_lines(stream: IO[bytes], path: Path) -> Iterator[tuple[int, ExportLine]]:
    for line_number, content in read_nonblank_lines(stream, path, MAX_LINE_BYTES):
        try:
            yield line_number, msgspec.json.decode(content, type=ExportLine)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{path}:{line_number}: not an AIPerf or AgentX export: {error}") from error


def read_export(path: Path) -> Iterator[tuple[int, RequestRecord]]:
    """Yields the line number and the request record of each line of a raw export."""
    with path.open("rb") as stream:
        for line_number, line in read_export_lines(stream, path):
            yield line_number, build_record(line)
