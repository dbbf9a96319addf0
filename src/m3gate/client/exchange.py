"""One HTTP request and its response, on a dedicated connection.

The response is parsed in the event loop's callback, so a chunk wakes no task.
"""

import asyncio
import contextlib
import time
import zlib

import httptools

from m3gate.client.endpoint import REDIRECT_STATUSES, describe_redirect
from m3gate.client.records import RequestRecord
from m3gate.client.response import EXCERPT_BYTES, ResponseParser
from m3gate.system.outcome import InputError

MAX_RESPONSE_BYTES = 256 << 20
GZIP_OR_ZLIB_WBITS = zlib.MAX_WBITS | 32
DECOMPRESSION_STEP_BYTES = 1 << 20


class Exchange(asyncio.Protocol):
    """Fills in `record` as data arrives. The `on_*` methods are callbacks of httptools."""

    def __init__(self, record: RequestRecord, start_time: float) -> None:
        self.response_parser = ResponseParser(record.response)
        self._record = record
        self._start_time = start_time  # from time.perf_counter()
        self._finished = asyncio.Event()
        self._http_parser = httptools.HttpResponseParser(self)
        self._received_bytes = 0
        self._error_body = b""
        self._is_close_delimited = True  # the response has neither Content-Length nor Transfer-Encoding
        self._decompressor: zlib._Decompress | None = None
        self._decompressed_bytes = 0
        self._location = ""
        self._input_error: str | None = None  # a redirect or an unsupported encoding, which is not a model fault

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        try:
            self._http_parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._finish(f"the response is not valid HTTP: {error}")
        if self._received_bytes > MAX_RESPONSE_BYTES:
            self._finish_oversized()

    def connection_lost(self, error: Exception | None) -> None:
        if self._record.response.status and self._is_close_delimited and not error:
            self._finish(None)
        else:
            self._finish(f"the connection was lost before the response ended: {error or 'closed'}")
        del self._http_parser  # breaks a reference cycle, which would keep each response until a garbage collection

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._is_close_delimited = False
        elif name == b"location":
            self._location = value.decode("latin-1")
        elif name == b"content-encoding":
            self._set_encoding(value.decode("latin-1").strip().lower())

    def _set_encoding(self, encoding: str) -> None:
        if encoding in ("gzip", "x-gzip", "deflate"):
            self._decompressor = zlib.decompressobj(GZIP_OR_ZLIB_WBITS)
        elif encoding not in ("", "identity"):
            self._input_error = f"the server responds with Content-Encoding {encoding!r}; use gzip or no compression"

    def on_headers_complete(self) -> None:
        status = self._http_parser.get_status_code()
        self._record.response.status = status
        if status in REDIRECT_STATUSES:
            self._input_error = f"the server {describe_redirect(status, self._location)}"
        elif status != 200:  # an error status is a finding, even if its body cannot be decoded
            self._input_error = None
        if self._input_error:
            self._finished.set()

    def on_body(self, data: bytes) -> None:
        if self._decompressor is None:
            self._parse_body(data)
            return
        try:
            while data and not self._finished.is_set():
                if self._decompressor.eof:  # a proxy may compress each event as a separate gzip member
                    self._decompressor = zlib.decompressobj(GZIP_OR_ZLIB_WBITS)
                decompressed = self._decompressor.decompress(data, DECOMPRESSION_STEP_BYTES)
                data = self._decompressor.unused_data or self._decompressor.unconsumed_tail
                self._parse_body(decompressed)
                self._decompressed_bytes += len(decompressed)
                if self._decompressed_bytes > MAX_RESPONSE_BYTES:
                    self._finish_oversized()
        except zlib.error as error:
            self._finish(f"the response is not valid gzip: {error}")

    def _parse_body(self, data: bytes) -> None:
        record = self._record
        if record.response.status != 200:
            self._error_body = (self._error_body + data)[:EXCERPT_BYTES]
        elif self.response_parser.feed(data):
            record.latency_s = time.perf_counter() - self._start_time
            record.ttft_s = record.ttft_s or record.latency_s

    def on_message_complete(self) -> None:
        if (self._record.response.status or 0) >= 200:  # a 1xx response precedes the final one
            self._finish(None)

    def _finish_oversized(self) -> None:
        self._finish(f"the response exceeds {MAX_RESPONSE_BYTES} bytes")

    def _finish(self, transport_error: str | None) -> None:
        if self._finished.is_set():
            return
        if message := self._error_body.decode(errors="replace") or transport_error:
            self.response_parser.set_error(message)
        self._finished.set()

    async def wait_until_finished(self, stall_timeout_s: float) -> None:
        """Raises TimeoutError if no content arrives for `stall_timeout_s`. Keep-alive comments are not content.

        The timer is set once for each timeout period, which is cheaper than resetting it for each chunk.
        """
        while not self._finished.is_set():
            last_content_time = self._start_time + (self._record.latency_s or 0)
            remaining_s = last_content_time + stall_timeout_s - time.perf_counter()
            if remaining_s <= 0:
                raise TimeoutError
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(remaining_s):
                    await self._finished.wait()
        if self._input_error:
            raise InputError(self._input_error)
