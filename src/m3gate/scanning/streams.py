"""Stream adapters that let the scanner inspect the start of a pipe, and read generated text as a log."""

import io
from collections.abc import Iterator
from typing import IO, Any

HEAD_BYTES = 64 << 10

ByteStream = io.BufferedReader


class _ChainedStream(io.RawIOBase):
    """Reads `chunks`, and then `source`."""

    def __init__(self, chunks: Iterator[bytes], source: IO[bytes] | None) -> None:
        self._chunks = filter(None, chunks)
        self._source: Any = source or io.BytesIO()
        self._current = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if byte_count := self._current.readinto(buffer):
            return byte_count
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer) or self._source.readinto(buffer)


def open_chunks(chunks: Iterator[bytes]) -> ByteStream:
    return io.BufferedReader(_ChainedStream(chunks, None))


def read_head(stream: IO[bytes], ignored_prefix: bytes = b"") -> tuple[bytes, ByteStream]:
    """Returns the first HEAD_BYTES bytes, and a stream that starts with them. `peek` may return as few as one."""
    head = stream.read(HEAD_BYTES).removeprefix(ignored_prefix)
    return head, io.BufferedReader(_ChainedStream(iter([head]), stream))
