"""Reads Weka traces: a `.json` file for each, a `.jsonl` file of many, or directories of either."""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from m3gate.system.bounded_input import read_bytes, read_nonblank_lines
from m3gate.system.outcome import InputError
from m3gate.traffic.corpus import list_trace_files

MAX_TRACE_BYTES = 1 << 30
TokenCount = Annotated[int, msgspec.Meta(ge=0, le=1 << 24)]
Seconds = Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]


class Request(msgspec.Struct, tag="n", kw_only=True, gc=False):
    start_s: Seconds = msgspec.field(name="t")
    model: str = ""
    input_tokens: TokenCount = msgspec.field(name="in")
    output_tokens: TokenCount = msgspec.field(name="out")
    hash_ids: list[int] | None = None
    latency_s: Seconds | None = msgspec.field(default=None, name="api_time")

    @property
    def end_s(self) -> float:
        return self.start_s + max(self.latency_s or 0, 0)

    @property
    def block_ids(self) -> list[int]:
        """The id of each block of the prompt. Equal ids mean equal content. It is empty if none were recorded."""
        return self.hash_ids or []


class StreamedRequest(Request, tag="s", gc=False):
    pass


class Subagent(msgspec.Struct, tag="subagent", kw_only=True):
    start_s: Seconds = msgspec.field(name="t")
    agent_id: str
    requests: list[Request | StreamedRequest]
    duration_ms: Annotated[float, msgspec.Meta(ge=-1e13, le=1e13)] | None = None
    tool_tokens: TokenCount | None = None
    system_tokens: TokenCount | None = None


class Trace(msgspec.Struct, kw_only=True):
    id: str
    requests: list[Request | StreamedRequest | Subagent]
    block_size: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 64
    hash_id_scope: Literal["local", "global"] = "local"
    tool_tokens: TokenCount | None = None
    system_tokens: TokenCount | None = None

    def list_all_requests(self) -> list[Request]:
        """Includes the requests of subagents."""
        requests: list[Request] = []
        for entry in self.requests:
            if isinstance(entry, Subagent):
                requests += entry.requests
            else:
                requests.append(entry)
        return requests


def count_system_tokens(agent: Trace | Subagent) -> int:
    """Tool definitions are part of the system message."""
    return (agent.tool_tokens or 0) + (agent.system_tokens or 0)


_decoder = msgspec.json.Decoder(Trace)


def _decode_trace(content: bytes, location: str) -> Trace:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{location}: saved as UTF-16; save it as UTF-8")
    try:
        trace = _decoder.decode(content.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{location}: not a Weka trace: {error}") from error
    except MemoryError as error:
        raise InputError(f"{location}: the trace is too large for the available memory") from error
    if not any(isinstance(entry, Request) for entry in trace.requests):
        raise InputError(f"{location}: the trace has no requests outside its subagents")
    return trace


def _read_file(path: Path) -> Iterator[tuple[Path, Trace]]:
    if path.suffix.lower() != ".jsonl":
        yield path, _decode_trace(read_bytes(path, MAX_TRACE_BYTES), str(path))
        return
    is_empty = True
    with path.open("rb") as stream:
        for line_number, line in read_nonblank_lines(stream, path, MAX_TRACE_BYTES):
            is_empty = False
            yield path, _decode_trace(line, f"{path}:{line_number}")
    if is_empty:
        raise InputError(f"{path}: contains no trace")


def read_traces(paths: Iterable[Path]) -> Iterator[tuple[Path, Trace]]:
    """Yields each trace with its file, one at a time, so that the whole corpus is never in memory."""
    try:
        for path in paths:
            for file in list_trace_files(path):
                yield from _read_file(file)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
