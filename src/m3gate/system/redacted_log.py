"""Keeps credentials out of the log of a child process."""

import os
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from m3gate.system.credentials import redact

COPY_INTERVAL_S = 0.2
READ_BYTES = 1 << 16
MAX_LINE_BYTES = 16 << 20


class RedactedLog:
    """The child writes to an unlinked file, whose lines are copied to `destination` without their credentials.

    Unlike a pipe, a file never blocks the child, and stays writable while it shuts down after this process has died.
    """

    def __init__(self, unlinked_file: IO[bytes], destination: IO[bytes]) -> None:
        self.descriptor = unlinked_file.fileno()
        self._destination = destination
        self._read_offset = 0
        self._pending = bytearray()
        self._lock = threading.Lock()

    def _write_pending(self, byte_count: int) -> None:
        text = self._pending[:byte_count].decode(errors="surrogateescape")
        self._destination.write(redact(text).encode(errors="surrogateescape"))
        del self._pending[:byte_count]

    def copy_lines(self, is_final: bool = False) -> int:
        """Copies the complete lines that the child has written so far. Returns the size of the destination."""
        with self._lock:
            end_offset = os.fstat(self.descriptor).st_size
            while self._read_offset < end_offset and (data := os.pread(self.descriptor, READ_BYTES, self._read_offset)):
                self._read_offset += len(data)
                self._pending += data
                if b"\n" in data:
                    self._write_pending(self._pending.rfind(b"\n") + 1)
                elif len(self._pending) > MAX_LINE_BYTES:
                    self._write_pending(len(self._pending))
            if is_final:
                self._write_pending(len(self._pending))
            self._destination.flush()
            return self._destination.tell()

    def copy_until(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(COPY_INTERVAL_S):
            self.copy_lines()
        self.copy_lines(is_final=True)


@contextmanager
def open_redacted_log(destination: IO[bytes]) -> Iterator[RedactedLog]:
    """The unlinked file shares the file system of `destination`, so a check for a full disk covers both."""
    directory = Path(destination.name).parent
    stop_event = threading.Event()
    with tempfile.TemporaryFile("a+b", dir=directory) as unlinked_file, ThreadPoolExecutor(1) as executor:
        log = RedactedLog(unlinked_file, destination)
        copy_task = executor.submit(log.copy_until, stop_event)
        try:
            yield log
        finally:
            stop_event.set()
            copy_task.result()
