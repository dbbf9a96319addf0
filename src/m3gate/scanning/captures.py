"""Reads text that mixes HTTP captures, JSON documents and metrics with log lines, in any order.

Each line goes to the parser for its format. What remains is scanned as a log, with the same line numbers.
"""

import re
from collections.abc import Iterator

from m3gate.scanning import documents, metrics
from m3gate.scanning.capture_lines import read_capture_lines
from m3gate.scanning.event_streams import DONE, EventStreamSplitter
from m3gate.scanning.findings import FindingCollector, UnknownFormatError
from m3gate.scanning.http_messages import HttpMessageParser
from m3gate.scanning.json_text import JSON_START, Document, JsonSplitter
from m3gate.scanning.log_lines import WINDOW_BYTES
from m3gate.scanning.log_rules import RuleSet
from m3gate.scanning.logs import LOG_LINE, find_log_faults
from m3gate.scanning.streams import ByteStream, open_chunks

# A timestamp, a Slurm task label, or a progress meter of another width than `capture_lines` expects.
LINE_PREFIX = re.compile(r"\s*(\[?\d[\d\s:.,+|kMGTZ-]*+\]?\s*)?")
# curl's informational lines and request headers. curl prints a failed connection attempt even if the next one succeeds.
CURL_INFO_LINE = re.compile(r"\* (?!.*([Ee]rror|reset|closed with|Empty reply))|> ?([\w-]+: |$)")
# Comments, shell commands, fields of an event other than its data, chunk sizes, and the heading of the progress meter.
NO_CONTENT = re.compile(r"(< ?)?$|#( |$)|\$ |:|(event|id|retry):|[0-9a-f]{1,8}$|% Total +% Received|Dload +Upload")
# These two only recognise the lines of a scrape among other text. `client.prometheus` parses them.
ENGINE_METRIC_START = re.compile(r"# (HELP|TYPE) |(vllm:|sglang:|trtllm_)\w+(\{| +[-+\dNI])|http_requests_total\{")
ANY_METRIC_SAMPLE = re.compile(r"\w+[_:][\w:]+(\{.*\})? +([-+\d.e]+|[-+]?Inf|NaN)( \d+)?")
ERROR_EVENT = re.compile(r"event: ?error\b")
EVENT_DATA = re.compile(r'data: ?(?=\{\s*"|\[DONE\])')
EMBEDDED_RESPONSE = re.compile(r'"choices"\s*:')
EMBEDDED_START = re.compile(r'data: ?(?=\{\s*"|\[DONE\])|\{\s*"')
RESPONSE_KEY = re.compile(r'^\{\s*"(id|object|error)"|"choices"\s*:')
# Unknown JSON with one of these words may describe requests or their faults.
OUTCOME_WORDS = re.compile(
    r"error|fail|exception|abort|cancel|timed?.?out|corrupt|\bnan\b|\\u0000"
    r'|status|success|complet|finish|request|response|"(text|content)"',
    re.IGNORECASE,
)


class _CaptureReader:
    def __init__(self, collector: FindingCollector, rules: RuleSet) -> None:
        self._collector = collector
        self._rules = rules
        self._http = HttpMessageParser(collector)
        self._streams = EventStreamSplitter(collector)
        self._json = JsonSplitter(str(collector.path))
        self._line_number = 1
        self._log_parts: list[str] = []  # of the current line
        self._has_log = False
        self._has_metrics = False
        self._counter_lines: list[tuple[int, str]] = []
        self._unknown_json: tuple[int, str] | None = None  # the first such document's line number, and the reason
        self._unknown_json_has_outcomes = False

    def extract_log(self, stream: ByteStream) -> Iterator[bytes]:
        """Yields each line without the parts that other parsers consumed. A CR separates lines that share a number."""
        for line_number, line in read_capture_lines(stream, self._collector.path):
            newline_count = line_number - self._line_number
            separator = "\n" * newline_count if newline_count else "\r"
            self._line_number = line_number
            remainder = self._read_text(line)
            while remainder.strip():
                remainder = self._read_text(remainder)
            yield self._take_log_text(separator)
        unterminated_documents, _ = self._json.close()
        self._read_documents(unterminated_documents)
        yield self._take_log_text("\r")

    def _take_log_text(self, separator: str) -> bytes:
        text = (separator + "\r".join(self._log_parts)).encode(errors="replace")
        self._log_parts.clear()
        self._has_log = self._has_log or bool(LOG_LINE.search(text, 0, WINDOW_BYTES))
        return text

    def _read_text(self, line: str) -> str:
        """Reads what `line` starts with, and returns the rest, since curl adds no newline after a body."""
        if self._json.is_open:
            return self._read_json(line)
        prefix = LINE_PREFIX.match(line)
        text = line[prefix.end() :] if prefix else line
        if self._http.read_start_line(self._line_number, text):
            self._streams.close_stream()
        elif CURL_INFO_LINE.match(text) or self._http.read_header(text):
            pass
        elif ERROR_EVENT.match(text):
            self._streams.add_error_event(self._line_number)
        elif ENGINE_METRIC_START.match(text) or (self._has_metrics and ANY_METRIC_SAMPLE.fullmatch(text)):
            self._read_metric(text)
        elif NO_CONTENT.match(text):
            pass
        elif EVENT_DATA.match(text) or (text.startswith("data:") and (self._streams.is_open or self._http.awaits_body)):
            return self._read_event(text.removeprefix("data:").strip())
        elif JSON_START.match(text):
            return self._read_json(text)
        else:
            return self._read_log_line(line)
        return ""

    def _read_metric(self, text: str) -> None:
        self._http.start_body(self._line_number, text)
        self._has_metrics = True
        if text.startswith(metrics.FAULT_COUNTERS):
            self._counter_lines.append((self._line_number, text))

    def _read_event(self, data: str) -> str:
        self._http.start_body(self._line_number, data)
        if data.startswith(DONE):
            self._streams.add_data(self._line_number, DONE)
            return data.removeprefix(DONE)
        self._streams.add_data(self._line_number, data)
        return ""

    def _read_json(self, text: str) -> str:
        complete_documents, remainder = self._json.add_line(self._line_number, text)
        self._read_documents(complete_documents)
        return remainder

    def _read_documents(self, complete_documents: list[Document]) -> None:
        for document in complete_documents:
            is_body = self._http.awaits_body
            if self._http.start_body(document.line_number, document.text):
                continue
            if document.error and (is_body or RESPONSE_KEY.search(document.text)):
                documents.scan_response_body(self._collector, document.line_number, document.text)
            elif log_text := documents.format_log_record(document.value):
                self._read_log_record(document.line_number, log_text)
            elif is_body and documents.is_status_response(document.value):
                self._collector.report.checked += 1
            elif not documents.scan_document(self._collector, document.line_number, document.value):
                self._record_unknown_json(document, is_body)

    def _read_log_record(self, line_number: int, text: str) -> None:
        self._has_log = True
        self._log_parts.append(text)
        if (response := EMBEDDED_RESPONSE.search(text)) and not self._is_echo(text[: response.start()]):
            self._collector.mark_incomplete(line_number, "a response inside a JSON log record is not read")

    def _is_echo(self, line_prefix: str) -> bool:
        """Whether the line quotes a prompt or a setting."""
        return self._rules.is_harmless(line_prefix[:WINDOW_BYTES].encode(errors="replace"))

    def _record_unknown_json(self, document: Document, is_body: bool) -> None:
        if document.error:
            reason = f"not valid JSON: {document.error}"
        else:
            reason = "JSON that is no completion, log record, or result of vLLM, SGLang, AIPerf or InferenceX"
        self._unknown_json = self._unknown_json or (document.line_number, reason)
        self._unknown_json_has_outcomes |= bool(is_body or document.error or OUTCOME_WORDS.search(document.text))

    def _read_log_line(self, line: str) -> str:
        """Reads a log line, and returns any response that a client printed at its end."""
        has_response = EMBEDDED_RESPONSE.search(line) or (self._streams.is_open and line.endswith(DONE))
        start = EMBEDDED_START.search(line) if has_response else None
        if start and not self._is_echo(line[: start.start()]):
            self._log_parts.append(line[: start.start()])
            return line[start.start() :]
        is_body = self._http.awaits_body
        if is_body and self._http.start_body(self._line_number, line):
            return ""
        if is_body and line.strip(' "').lower() in documents.HEALTHY_STATUSES:
            self._collector.report.checked += 1
        elif is_body:
            self._collector.mark_incomplete(self._line_number, "this body is not a completion, a status or metrics")
        self._log_parts.append(line)
        return ""

    def finish(self) -> None:
        report = self._collector.report
        self._streams.close_stream()
        self._http.close()
        if self._has_metrics:
            metrics.scan_counter_lines(self._collector, self._counter_lines)
        report.checked += self._has_log
        has_evidence = report.checked or report.findings or report.incomplete
        if self._unknown_json:
            line_number, reason = self._unknown_json
            if not has_evidence:
                raise UnknownFormatError(
                    f"{self._collector.path}:{line_number}: {reason}", self._unknown_json_has_outcomes
                )
            if self._unknown_json_has_outcomes or not self._has_log:  # a log may print its settings as JSON
                self._collector.mark_incomplete(line_number, reason)
        elif not (has_evidence or self._has_metrics):
            self._collector.mark_incomplete(1, "it has no response, metric or log line")


def scan_capture(collector: FindingCollector, stream: ByteStream, rules: RuleSet) -> None:
    reader = _CaptureReader(collector, rules)
    find_log_faults(collector, open_chunks(reader.extract_log(stream)), rules)
    reader.finish()
