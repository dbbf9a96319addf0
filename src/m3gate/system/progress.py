"""Progress messages, which go to standard error and to the log file of the current job."""

import functools
import logging
import sys
import time
from pathlib import Path

from m3gate.system.credentials import redact

MIN_THROTTLE_INTERVAL_S = 10
THROTTLE_FRACTION = 0.1  # of the elapsed time


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg = redact(record.getMessage())
    record.args = None
    return True


_job_logger = logging.getLogger("m3gate")
_job_logger.setLevel(logging.INFO)
_job_logger.addFilter(_redact_record)
_job_logger.propagate = False  # a handler on the root logger would print each message a second time


def attach_job_log(path: Path) -> logging.Logger:
    """Appends all later progress messages to `path`, instead of any file that was attached before.

    The file is opened at the first message. Returns a logger that redacts credentials and writes only to that file.
    """
    for handler in list(_job_logger.handlers):
        _job_logger.removeHandler(handler)
        handler.close()
    _job_logger.addHandler(logging.FileHandler(path, errors="replace", delay=True))
    return _job_logger


class _StderrHandler(logging.Handler):
    """Unlike `logging.StreamHandler`, follows a redirection of `sys.stderr`."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def _create_console_handler() -> logging.Handler:
    """Highlights messages on a terminal. Any other destination, such as a Slurm log, receives plain lines."""
    if not sys.stderr.isatty():
        return _StderrHandler()

    from rich.console import Console
    from rich.logging import RichHandler

    return RichHandler(console=Console(stderr=True), show_time=False, show_level=False, show_path=False)


@functools.cache
def _get_progress_logger() -> logging.Logger:
    logger = _job_logger.getChild("progress")
    logger.addFilter(_redact_record)  # a parent's filters do not apply to propagated records
    logger.addHandler(_create_console_handler())
    return logger


class Progress:
    """Prefixes each message with `label` and the seconds since construction."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.start_time = time.monotonic()
        self.last_log_time = self.start_time

    def log(self, message: str) -> None:
        self.last_log_time = time.monotonic()
        _get_progress_logger().info("[%s %.0fs] %s", self.label, self.last_log_time - self.start_time, message)

    def log_throttled(self, message: str) -> None:
        """Drops `message` if the previous one is too recent. The interval grows with the elapsed time."""
        interval_s = max(MIN_THROTTLE_INTERVAL_S, THROTTLE_FRACTION * (self.last_log_time - self.start_time))
        if time.monotonic() - self.last_log_time >= interval_s:
            self.log(message)
