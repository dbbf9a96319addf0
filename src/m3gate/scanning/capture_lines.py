"""Splits a capture into lines, and removes the progress output that curl writes into the middle of them."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from m3gate.scanning.documents import MAX_DOCUMENT_BYTES
from m3gate.scanning.streams import ByteStream
from m3gate.system.bounded_input import describe_size
from m3gate.system.outcome import InputError

# With `2>&1`, these are written unbuffered between the 4 KiB blocks of the body.
CURL_PROGRESS = re.compile(
    r"\r[ \d.kMGT]{30,60}(?: [ \d-]{2}:[\d-]{2}:[\d-]{2}){3} [ \d.kMGT]{5}\n?"
    r"|(?:[{}] \[\d+ bytes data\]|\* Connection #\d+ to host \S+ left intact"
    r"|\* (?:Closing|shutting down) connection[ #\d]*|\* TLSv1\.\d \([^\r\n]{0,80})(?:\r\n?|\n)"
)


def read_capture_lines(stream: ByteStream, path: Path) -> Iterator[tuple[int, str]]:
    """Yields each line without its terminator. Lines that end in a lone CR share a line number."""
    text_stream = io.TextIOWrapper(stream, "utf-8", errors="surrogateescape", newline="\n")
    line_number = 0
    text = ""
    while line := text_stream.readline(MAX_DOCUMENT_BYTES + 1):
        line_number += 1
        if len(text) + len(line) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{path}:{line_number}: the line exceeds the limit of {describe_size(MAX_DOCUMENT_BYTES)}")
        text += CURL_PROGRESS.sub("", line)
        if text.endswith("\n"):
            yield from ((line_number, part) for part in text.rstrip("\r\n").split("\r"))
            text = ""
    yield from ((line_number, part) for part in text.split("\r"))
