"""Parses the request lines and the response headers that `curl -i` and `curl -v` print."""

import re
from dataclasses import dataclass

from m3gate.client.response import EXCERPT_BYTES, Response
from m3gate.scanning.findings import FindingCollector
from m3gate.scanning.responses import scan_response

STATUS_LINE = re.compile(r"(?:< )?HTTP/[\d.]+ (\d{3})\b")
REQUEST_LINE = re.compile(r"> [A-Z]+ \S+ HTTP/")
# An event or a log line may follow the last header with no blank line.
HEADER = re.compile(r"(?:< )?(?!(?:data|event|[A-Z]{4,}|\w+Error|\w*Exception):)([A-Za-z][\w-]*): ?(.*)")
REDIRECT_STATUS_RANGE = range(300, 400)


@dataclass
class _ResponseHead:
    line_number: int
    status: int
    is_verbose: bool  # printed by -v
    in_headers: bool = True
    content_type: str = ""
    content_length: str = ""
    is_chunked: bool = False

    @property
    def declares_body(self) -> bool:
        return self.content_length != "0" and bool(self.content_length or self.content_type or self.is_chunked)

    def is_superseded_by(self, later: "_ResponseHead") -> bool:
        """With -L, curl follows a redirect. With both -v and -i, it prints the headers twice."""
        is_printed_twice = self.is_verbose and not later.is_verbose and self.status == later.status
        return is_printed_twice or self.status in REDIRECT_STATUS_RANGE


class HttpMessageParser:
    """Reports error statuses, requests without a response, and responses without their body."""

    def __init__(self, collector: FindingCollector) -> None:
        self._collector = collector
        self._head: _ResponseHead | None = None  # until its body starts
        self._pending_request_line_number: int | None = None

    @property
    def awaits_body(self) -> bool:
        """Whether the next content is the body of a response."""
        return self._head is not None and (self._head.declares_body or self._head.status != 200)

    def read_start_line(self, line_number: int, text: str) -> bool:
        """Returns whether `text` starts a request or a response."""
        if REQUEST_LINE.match(text):
            self._close_request()
            self._pending_request_line_number = line_number
            return True
        if not (match := STATUS_LINE.match(text)):
            return False
        head = _ResponseHead(line_number, int(match[1]), is_verbose=text.startswith("<"))
        if not (self._head and self._head.is_superseded_by(head)):
            self._close_response()
        self._head = head
        self._pending_request_line_number = None
        return True

    def read_header(self, text: str) -> bool:
        """Returns whether `text` is a header of the current response."""
        head = self._head
        if not (head and head.in_headers):
            return False
        if not (header := HEADER.match(text)):
            head.in_headers = False
            if head.content_length == "0":
                self._close_response()
            return False
        name = header[1].lower()
        if name == "content-type":
            head.content_type = header[2]
        elif name == "content-length":
            head.content_length = header[2].strip()
        elif name == "transfer-encoding":
            head.is_chunked = True
        return True

    def start_body(self, line_number: int, text: str) -> bool:
        """Returns whether `text` is the body of an error response, which is then reported."""
        head = self._take_head()
        if head is None or head.status <= 200:
            return False
        scan_response(self._collector, line_number, Response(status=head.status, error=text[:EXCERPT_BYTES].strip()))
        return True

    def _take_head(self) -> _ResponseHead | None:
        head = self._head
        self._head = None
        return head

    def _close_request(self) -> None:
        if self._pending_request_line_number is not None:
            scan_response(self._collector, self._pending_request_line_number, Response())

    def _close_response(self) -> None:
        """Checks a response that had no body."""
        head = self._take_head()
        if head is None or head.status < 200:
            return
        if head.status != 200 or "event-stream" in head.content_type:
            scan_response(self._collector, head.line_number, Response(status=head.status))
        elif head.declares_body:
            self._collector.mark_incomplete(head.line_number, "the body of this response is missing")
        else:
            self._collector.report.checked += 1  # such as /health

    def close(self) -> None:
        self._close_response()
        self._close_request()
