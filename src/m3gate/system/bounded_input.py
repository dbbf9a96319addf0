"""Reads user input up to a size limit, and allocates only as much memory as the input needs."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from m3gate.system.outcome import InputError

CHUNK_BYTES = 1 << 20


def describe_size(byte_count: int) -> str:
    return f"{byte_count / (1 << 20):,.0f} MiB"


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Rejects a regular file by its size. A pipe or a device reports no size, so its bytes are counted."""
    size_error = InputError(f"{path}: larger than the limit of {describe_size(max_bytes)}")
    content = bytearray()
    try:
        with path.open("rb") as stream:
            if os.fstat(stream.fileno()).st_size > max_bytes:
                raise size_error
            while chunk := stream.read(CHUNK_BYTES):
                content += chunk
                if len(content) > max_bytes:
                    raise size_error
        return bytes(content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except MemoryError as error:
        raise InputError(f"{path}: too large for the available memory") from error


def read_text(path: Path, max_bytes: int) -> str:
    """Returns UTF-8 text without a byte order mark, with each line terminator as a line feed."""
    try:
        text = read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path}: contains NUL bytes, so it is binary or UTF-16; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_nonblank_lines(stream: IO[bytes], path: Path, max_line_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Yields each line that is not blank, with its line number."""
    for line_number in itertools.count(1):
        try:
            line = stream.readline(max_line_bytes + 1)
        except MemoryError as error:
            raise InputError(f"{path}:{line_number}: the line is too long for the available memory") from error
        if not line:
            return
        if len(line) > max_line_bytes:
            raise InputError(f"{path}:{line_number}: the line exceeds the limit of {describe_size(max_line_bytes)}")
        if not line.isspace():
            yield line_number, line
