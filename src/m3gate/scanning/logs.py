"""Scans a server log. The server's phases come from its record if there is one, and otherwise from the log."""

import re
from io import BufferedIOBase
from typing import TYPE_CHECKING

from m3gate.scanning.findings import FindingCollector
from m3gate.scanning.log_events import EventReporter, LogPhase
from m3gate.scanning.log_lines import LineMatch, LineMatcher
from m3gate.scanning.log_rules import LIFECYCLE_CLASSES, STARTUP_CLASSES, RuleSet
from m3gate.scanning.rule_files import RuleClass

if TYPE_CHECKING:
    from m3gate.client.records import ServerRecord

# Distinguishes a log from other text, by a level, a timestamp before a message, a process label or an access line.
LOG_LINE = re.compile(
    rb"\b(INFO|DEBUG|WARN(ING)?|ERROR|CRITICAL)\b|\[[IWE]\]|\d\d:\d\d:\d\d[^\r\n]{0,40}?[\] ] ?[a-zA-Z]{4}"
    rb'| pid=\d+\)|HTTP/[\d.]+" \d{3}|\[rank\d+\]|Warning: |\b(srv|slot) +\w+:|\d%\||\d% Completed|========= '
    rb"|Successful requests: "
)
API_SERVER_LABEL = re.compile(rb"\(APIServer pid=\d+\)")
SGLANG_WARMUP_COMPLETE = b"fired up and ready to roll"
BANNER_PREFIX_BYTES = 12  # enough to distinguish the different `launch` lines of one launch


class _PhaseTracker:
    """Infers the phases from the lines of a log, which may cover several launches of the server."""

    def __init__(self, reporter: EventReporter) -> None:
        self._reporter = reporter
        self._seen_banners: set[bytes] = set()
        self._stopping_process_labels: list[bytes] = []

    def add_match(self, match: LineMatch) -> None:
        reporter = self._reporter
        rule_class = match.rule.rule_class
        if reporter.phase is LogPhase.STOPPING and self._indicates_restart(match):
            reporter.enter_phase(LogPhase.STARTING)
        if rule_class is RuleClass.READY:
            is_warm = SGLANG_WARMUP_COMPLETE in match.text
            reporter.enter_phase(LogPhase.SERVING, became_ready=reporter.phase is not LogPhase.SERVING or is_warm)
            reporter.may_be_warming_up = not is_warm
        elif rule_class is RuleClass.STOPPING:
            reporter.enter_phase(LogPhase.STOPPING)
            self._stopping_process_labels = API_SERVER_LABEL.findall(match.text) or self._stopping_process_labels
        elif rule_class is RuleClass.LAUNCH:
            banner = match.text[match.offset : match.offset + BANNER_PREFIX_BYTES]
            if banner in self._seen_banners:
                reporter.report_failed_launch()
            self._seen_banners.add(banner)
        elif rule_class is not RuleClass.STARTING:
            reporter.add_match(match)

    def _indicates_restart(self, match: LineMatch) -> bool:
        """Whether this is a start-up line, or a line from another API server than the one that is stopping."""
        if match.rule.rule_class in STARTUP_CLASSES:
            return True
        labels = API_SERVER_LABEL.findall(match.text)
        return bool(labels and self._stopping_process_labels) and labels != self._stopping_process_labels


def _get_phase_sizes(server_record: "ServerRecord") -> dict[LogPhase, int | None]:
    """Returns the size of each phase in bytes. None means the rest of the log."""
    if server_record.start_s is None:
        return {LogPhase.STARTING: None}
    serving_size = None if server_record.stop_offset is None else server_record.stop_offset - server_record.ready_offset
    return {LogPhase.STARTING: server_record.ready_offset, LogPhase.SERVING: serving_size, LogPhase.STOPPING: None}


def _scan_recorded_phases(
    reporter: EventReporter, matcher: LineMatcher, stream: BufferedIOBase, server_record: "ServerRecord"
) -> None:
    for phase, size in _get_phase_sizes(server_record).items():
        reporter.enter_phase(phase, became_ready=phase is LogPhase.SERVING)
        for match in matcher.find_matches(stream, size):
            if match.rule.rule_class not in LIFECYCLE_CLASSES:
                reporter.add_match(match)


def _scan_inferred_phases(reporter: EventReporter, matcher: LineMatcher, stream: BufferedIOBase) -> None:
    tracker = _PhaseTracker(reporter)
    matcher.always_matches_startup = True
    for match in matcher.find_matches(stream):
        tracker.add_match(match)
        matcher.always_matches_startup = reporter.phase is not LogPhase.SERVING


def find_log_faults(
    collector: FindingCollector,
    stream: BufferedIOBase,
    rules: RuleSet,
    server_record: "ServerRecord | None" = None,
    stop_at_capture: bool = False,
) -> bool:
    """Adds the log's findings to `collector`, and returns whether the log has any text.

    With `stop_at_capture`, raises CaptureInLogError if the log contains responses or metrics.
    """
    matcher = LineMatcher(rules, stop_at_capture)
    reporter = EventReporter(collector)
    if server_record:
        _scan_recorded_phases(reporter, matcher, stream, server_record)
    else:
        _scan_inferred_phases(reporter, matcher, stream)
    reporter.enter_phase(LogPhase.ENDED)
    if matcher.has_wide_characters:
        collector.report.incomplete.append(
            f"{collector.path} has UTF-16 text, which no rule can match; save it as UTF-8"
        )
    return matcher.has_text


def scan_log(
    collector: FindingCollector, stream: BufferedIOBase, rules: RuleSet, server_record: "ServerRecord | None" = None
) -> None:
    if find_log_faults(collector, stream, rules, server_record):
        collector.report.checked += 1
    else:
        collector.report.incomplete.append(f"{collector.path} is empty")
