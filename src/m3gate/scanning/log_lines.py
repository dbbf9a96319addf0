"""Finds the lines that match a rule in a log of any size, in constant memory."""

import itertools
import re
from bisect import bisect
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from io import BufferedIOBase
from typing import NamedTuple

from m3gate.scanning.log_rules import ContentType, RuleSet
from m3gate.scanning.prefilter import Candidates
from m3gate.scanning.rule_files import Rule

CHUNK_BYTES = 1 << 20
THREAD_COUNT = 4
WINDOW_BYTES = 2048  # in a longer line, only this many bytes on each side of a candidate are matched
MAX_REPLACED_ESCAPES = 4
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
ANSI_ESCAPE = re.compile(rb"\x1b\[[0-9;]{0,32}[A-Za-z]")


class CaptureInLogError(Exception):
    """The log contains responses or metrics, which need their own parsers."""


class LineMatch(NamedTuple):
    line_number: int
    rule: Rule
    text: bytes  # the line, or a window of a long line
    offset: int  # of the match in `text`


class _Chunk(NamedTuple):
    text: bytearray  # with each CR replaced by LF, since a rule matches within one line
    numbering_text: bytearray  # has the same offsets, with LF only where the line number increases
    candidates: Future[Candidates]


def _read_chunks(stream: BufferedIOBase, byte_limit: int | None) -> Iterator[bytearray]:
    """Yields chunks of whole lines. A line longer than CHUNK_BYTES is split into overlapping chunks.

    The buffers form a ring, because new memory costs a page fault for each 4 KiB. A chunk therefore stays valid only
    until THREAD_COUNT more have been yielded.
    """
    buffers = [bytearray() for _ in range(THREAD_COUNT + 1)]
    carry = bytearray()  # the start of the next chunk
    for buffer in itertools.cycle(buffers):
        read_size = CHUNK_BYTES if byte_limit is None else min(CHUNK_BYTES, byte_limit)
        buffer_size = len(carry) + read_size
        buffer[buffer_size:] = bytes(max(buffer_size - len(buffer), 0))  # resizes it in place
        buffer[: len(carry)] = carry
        byte_count = stream.readinto(memoryview(buffer)[len(carry) :])
        if not byte_count:
            break
        if byte_limit is not None:
            byte_limit -= byte_count
        del buffer[len(carry) + byte_count :]

        terminator_offset = buffer.rfind(b"\n")
        if terminator_offset < 0:
            terminator_offset = buffer.rfind(b"\r", 0, -1)  # a final CR may be the first half of a CRLF
        if terminator_offset < 0:
            carry = buffer[-WINDOW_BYTES:]
        else:
            carry = buffer[terminator_offset + 1 :]
            del buffer[terminator_offset + 1 :]
        yield buffer
    yield carry


def _strip_ansi_escapes(text: bytearray) -> bytearray:
    """A log repeats a few escape sequences, and `replace` removes each faster than the regular expression does."""
    offset = 0
    for _ in range(MAX_REPLACED_ESCAPES):
        offset = text.find(b"\x1b", offset)
        if offset < 0:
            return text
        escape = ANSI_ESCAPE.match(text, offset)
        if not escape:
            break
        text = text.replace(escape[0], b"")
    return bytearray(ANSI_ESCAPE.sub(b"", text))


def _replace_no_break_spaces(text: bytearray) -> bytearray:
    """A log that was copied from a web page has them. A search for one byte is much faster than one for two."""
    return text.replace(NO_BREAK_SPACE, b" ") if NO_BREAK_SPACE[0] in text else text


def _count_newlines(text: bytearray) -> int:
    return len(text) - len(text.replace(b"\n", b""))  # several times as fast as `count`


class LineMatcher:
    """Line numbers continue across calls of `find_matches`."""

    def __init__(self, rules: RuleSet, stop_at_capture: bool = False) -> None:
        self.has_text = False
        self.has_wide_characters = False
        self.always_matches_startup = False  # if False, only chunks with other candidates get the start-up rules
        self._rules = rules
        self._stop_at_capture = stop_at_capture
        self._line_number = 1
        self._continues_harmless_line = False  # the chunk starts inside a line that a `harmless` rule matched

    def find_matches(self, stream: BufferedIOBase, byte_limit: int | None = None) -> Iterator[LineMatch]:
        """Reads `byte_limit` bytes of `stream`, or all that remain."""
        pending_chunks: deque[_Chunk] = deque()
        with ThreadPoolExecutor(THREAD_COUNT) as executor:  # Hyperscan releases the GIL
            for buffer in _read_chunks(stream, byte_limit):
                self.has_text = self.has_text or bool(buffer.strip())
                text = _replace_no_break_spaces(_strip_ansi_escapes(buffer))
                numbering_text = text
                if b"\r" in text:
                    text = text.replace(b"\r", b"\n")
                    if b"\n" not in numbering_text:  # CR is the only line terminator
                        numbering_text = text
                pending_chunks.append(_Chunk(text, numbering_text, executor.submit(self._rules.find_candidates, text)))
                if len(pending_chunks) > THREAD_COUNT:
                    yield from self._match_chunk(pending_chunks.popleft())
            for chunk in pending_chunks:
                yield from self._match_chunk(chunk)

    def _check_content_types(self, candidates: Candidates) -> None:
        content_types = self._rules.get_content_types(candidates)
        if ContentType.WIDE_CHARACTERS in content_types:
            self.has_wide_characters = True
        if self._stop_at_capture and ContentType.CAPTURE in content_types:
            raise CaptureInLogError

    def _match_chunk(self, chunk: _Chunk) -> Iterator[LineMatch]:
        text = chunk.text
        candidates = chunk.candidates.result()
        self._check_content_types(candidates)
        if candidates or self.always_matches_startup:
            candidates = self._rules.add_startup_candidates(text, candidates)

        counted_offset = 0  # newlines are counted only up to where a line number is needed
        classified_offset = 0
        for candidate_end, _ in candidates:
            if candidate_end <= classified_offset:
                continue
            last_byte = candidate_end - 1
            line_start = text.rfind(b"\n", 0, last_byte) + 1
            line_end = text.find(b"\n", last_byte)
            if line_end < 0:
                line_end = len(text)
            window_start = max(line_start, last_byte - WINDOW_BYTES)
            window_end = min(line_end, last_byte + WINDOW_BYTES)
            # In a long line, the next window overlaps this one.
            classified_offset = line_end + 1 if window_end == line_end else last_byte + WINDOW_BYTES // 2
            if line_start == 0 and self._continues_harmless_line:
                continue

            # A candidate may include the newline, and so end one byte after the window.
            window_candidates = candidates[bisect(candidates, (window_start,)) : bisect(candidates, (window_end + 2,))]
            window = bytes(text[window_start:window_end])
            for rule, offset in self._rules.classify_line(window, {index for _, index in window_candidates}):
                self._line_number += _count_newlines(chunk.numbering_text[counted_offset:line_start])
                counted_offset = line_start
                if window_start > line_start:  # the log level is at the start of the line, outside the window
                    line_prefix = text[line_start : line_start + WINDOW_BYTES]
                    if self._rules.is_suppressed(line_prefix, rule.rule_class):
                        continue
                yield LineMatch(self._line_number, rule, window, offset)
        self._finish_chunk(chunk, counted_offset)

    def _finish_chunk(self, chunk: _Chunk, counted_offset: int) -> None:
        # A slice is a copy, which most chunks do not need.
        uncounted_text = chunk.numbering_text[counted_offset:] if counted_offset else chunk.numbering_text
        self._line_number += _count_newlines(uncounted_text)
        last_line_start = chunk.text.rfind(b"\n") + 1
        if last_line_start > 0 or not self._continues_harmless_line:
            line_prefix = chunk.text[last_line_start : last_line_start + WINDOW_BYTES]
            self._continues_harmless_line = self._rules.is_harmless(line_prefix)
