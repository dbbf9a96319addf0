"""The records of a run directory: one for each request, and a summary."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

import msgspec

from m3gate.artifacts import store
from m3gate.client.response import Response
from m3gate.system.outcome import InputError


class RequestPhase(StrEnum):
    WARMUP = "warmup"  # fills the prefix cache, and is not measured
    PROFILE = "profile"  # measured
    PROBE = "probe"  # sent by a correctness check


class RequestRecord(msgspec.Struct, kw_only=True):
    """One request and its response. `start_s` and `end_s` are on the client's clock."""

    id: str  # the indices lane.session.stream.turn; the same in both arms of a pair
    phase: RequestPhase
    body_sha256: str  # empty if the official harness sent it
    start_s: float
    ttft_s: float | None = None
    latency_s: float | None = None  # from `start_s` to the last content
    end_s: float = 0.0
    response: Response

    @property
    def failed(self) -> bool:
        return self.response.status != 200 or self.response.error is not None


class ServerRecord(msgspec.Struct, kw_only=True):
    """The launch and the lifecycle of one server."""

    command: list[str]
    host: str
    devices: str | None = None  # CUDA_VISIBLE_DEVICES
    start_s: float | None = None  # the start-up duration, or None if the server never became ready
    failure: str | None = None
    start_timed_out: bool = False
    ready_offset: int = msgspec.field(default=0, name="ready_byte")  # where start-up ends in the log
    stop_offset: int | None = msgspec.field(default=None, name="stop_byte")  # where shutdown was requested
    kernel_calls: dict[str, dict[str, int]] = {}  # counts by op and then by module, excluding start-up


class CacheRates(msgspec.Struct, omit_defaults=True):
    """Prefix cache hit rates, as fractions of the measured requests' prompts."""

    theoretical_hit_rate: float | None = None  # as in AgentX: blocks that occur earlier in the trace
    expected_hit_rate: float | None = None  # of an unlimited cache, for the requests that were sent
    server_hit_rate: float | None = None  # from the server's counters


class RunSummary(store.Stored):
    requests: int
    token_zero: str  # the text of token id 0
    stop_reason: str | None = msgspec.field(default=None, name="stopped_early")
    mean_lag_s: float = 0.0  # the scheduling delay of the client's event loop
    window_s: tuple[float, float] | None = None  # the interval in which measured requests could start
    protocol_deviations: list[str] = msgspec.field(default_factory=list, name="departures")  # from AgentX
    cache: CacheRates = msgspec.field(default_factory=CacheRates)
    server: ServerRecord | None = None
    is_complete: bool = msgspec.field(default=True, name="sealed")  # False during the run or if it was killed
    files: dict[str, str] = {}  # the SHA-256 digest of each evidence file, by relative path
    ended_idle: bool | None = None  # see `load.validity.is_idle_at_end`

    def __post_init__(self) -> None:
        if self.ended_idle is None:  # a stored summary that predates the field has only this note
            self.ended_idle = any(note.startswith("no first token and") for note in self.protocol_deviations)


def read_records(path: Path, allow_truncated: bool = False) -> Iterator[tuple[int, RequestRecord]]:
    """Yields each line number and record. With `allow_truncated`, a truncated last line is ignored."""
    decode = msgspec.json.Decoder(RequestRecord).decode
    with path.open("rb") as stream:
        for line_number, line in enumerate(stream, 1):
            if allow_truncated and not line.endswith(b"\n"):
                return
            try:
                yield line_number, decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise InputError(f"{path}:{line_number}: not a request record ({error})") from error
