"""Groups the fault lines of a log into events, and decides by the server's phase which events are findings."""

import re
from dataclasses import dataclass
from enum import StrEnum

from m3gate.scanning.findings import (
    EXCERPT_CHARACTERS,
    MAX_DISTINCT_FINDINGS,
    FindingCollector,
    FindingKind,
    escape_unprintable,
)
from m3gate.scanning.log_lines import LineMatch
from m3gate.scanning.log_rules import PHASE_DEPENDENT_CLASSES
from m3gate.scanning.rule_files import RuleClass

ORIGIN_TAG = re.compile(rb"\(\w+ pid=\d+\)|\[\w+\.py:\d+\]")  # a process label or a source location
ORIGIN_SEARCH_BYTES = 200
EXCEPTION = re.compile(rb"\w(Error|Exception)(: |\s*$)")
STATUS_503 = re.compile(rb"(?<![\w.:=])503\b(?![.:\]]\d)|[:=]503\b|Service Unavailable")
HEALTH_CHECK_503 = re.compile(rb'"(GET|HEAD) \S+ HTTP/[\d.]+" 503\b')
TRACEBACK_HEADER = b"Traceback (most recent call last)"
MAX_TRACEBACK_LINES = 400


class LogPhase(StrEnum):
    STARTING = "starting"
    SERVING = "serving"
    STOPPING = "stopping"
    ENDED = "ended"


@dataclass
class _Event:
    """Adjacent lines from one source location, or one traceback."""

    last_line_number: int
    origin_tags: list[bytes]
    primary_match: LineMatch  # the line that the finding quotes
    counts_in_any_phase: bool = False
    in_traceback: bool = False
    count: int = 1

    def is_continued_by(self, match: LineMatch, origin_tags: list[bytes]) -> bool:
        line_distance = match.line_number - self.last_line_number
        if self.in_traceback:
            return line_distance <= MAX_TRACEBACK_LINES and origin_tags[:1] == self.origin_tags[:1]
        has_same_origin = bool(origin_tags) and origin_tags == self.origin_tags
        return line_distance == 0 or (line_distance == 1 and has_same_origin)

    def add_match(self, match: LineMatch) -> None:
        self.primary_match = max(self.primary_match, match, key=_get_priority)
        self.last_line_number = match.line_number
        if match.rule.rule_class not in PHASE_DEPENDENT_CLASSES:
            self.counts_in_any_phase = True
        if TRACEBACK_HEADER in match.text:
            self.in_traceback = True
        elif self.in_traceback and EXCEPTION.search(match.text):
            self.in_traceback = False


def _get_priority(match: LineMatch) -> tuple[bool, bool]:
    """A non-finite value ranks above an exception, which ranks above any other line."""
    return match.rule.rule_class is RuleClass.NONFINITE, bool(EXCEPTION.search(match.text))


def _get_excerpt(match: LineMatch) -> str:
    """Centres the excerpt on the match, as far as the ends of the line allow."""
    start = max(min(match.offset - EXCERPT_CHARACTERS // 2, len(match.text) - EXCERPT_CHARACTERS), 0)
    return match.text[start:].decode(errors="replace").strip()[:EXCERPT_CHARACTERS]


class EventReporter:
    """Takes the fault lines and the phase changes of one log, in order."""

    def __init__(self, collector: FindingCollector) -> None:
        self.phase = LogPhase.STARTING
        self.may_be_warming_up = False  # the web server is up, and the engine may still report its own readiness
        self._collector = collector
        self._open_event: _Event | None = None
        # Both are discarded if the server becomes ready. All 503s are one event, so they cannot reach the limit.
        self._pending_startup_errors: list[_Event] = []
        self._pending_503_event: _Event | None = None

    def add_match(self, match: LineMatch) -> None:
        report = self._collector.report
        if match.rule.rule_class is RuleClass.MACHINE and not report.machine_fault:
            report.machine_fault = escape_unprintable(_get_excerpt(match))
        origin_tags = ORIGIN_TAG.findall(match.text, 0, ORIGIN_SEARCH_BYTES)
        if not (self._open_event and self._open_event.is_continued_by(match, origin_tags)):
            self._close_event()
            self._open_event = _Event(match.line_number, origin_tags, match)
        self._open_event.add_match(match)

    def _is_not_ready_response(self, event: _Event) -> bool:
        text = event.primary_match.text
        if self.phase is LogPhase.STARTING:
            return bool(STATUS_503.search(text))
        return self.phase is LogPhase.SERVING and self.may_be_warming_up and bool(HEALTH_CHECK_503.search(text))

    def _close_event(self) -> None:
        event = self._open_event
        if event is None:
            return
        self._open_event = None
        if event.counts_in_any_phase:
            self._report_event(event)
        elif self._is_not_ready_response(event):
            if self._pending_503_event:
                self._pending_503_event.count += 1
            else:
                self._pending_503_event = event
        elif self.phase is LogPhase.SERVING:
            self._report_event(event)
        elif self.phase is LogPhase.STARTING:
            self._pending_startup_errors.append(event)
            if len(self._pending_startup_errors) > MAX_DISTINCT_FINDINGS:  # no healthy start-up has this many errors
                self.enter_phase(LogPhase.SERVING)

    def _report_event(self, event: _Event) -> None:
        match = event.primary_match
        is_nonfinite = match.rule.rule_class is RuleClass.NONFINITE
        kind = FindingKind.NONFINITE if is_nonfinite else FindingKind.SERVING_ERROR
        self._collector.add_finding(kind, match.line_number, _get_excerpt(match), event.count, rule_id=match.rule.id)

    def enter_phase(self, phase: LogPhase, *, became_ready: bool = False) -> None:
        """Reports the pending start-up errors, or discards them if the server `became_ready`."""
        self._close_event()
        if not became_ready:
            for event in self._pending_startup_errors:
                self._report_event(event)
            if self._pending_503_event:
                self._report_event(self._pending_503_event)
        self.phase = phase
        self._pending_startup_errors = []
        self._pending_503_event = None

    def report_failed_launch(self) -> None:
        """Called at a second launch. An earlier exception ended the first launch, even if the second succeeds."""
        self._close_event()
        if any(EXCEPTION.search(event.primary_match.text) for event in self._pending_startup_errors):
            self.enter_phase(LogPhase.STARTING)
