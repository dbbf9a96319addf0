"""Sends streaming requests, and appends a record of each to a JSON Lines file."""

import asyncio
import errno
import hashlib
import time
from collections.abc import Awaitable
from typing import IO, Any

import msgspec

from m3gate.client.endpoint import Endpoint
from m3gate.client.exchange import Exchange
from m3gate.client.records import RequestPhase, RequestRecord
from m3gate.client.response import Response
from m3gate.system.credentials import redact, redact_exported, register_variable
from m3gate.system.outcome import InputError

# The client's host is out of file descriptors or ports, which is not a fault of the server.
LOCAL_RESOURCE_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)
STREAMING_OPTIONS = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}


class Client:
    """Every request sets `ignore_eos`, so a correct response has exactly `token_count` tokens."""

    def __init__(self, endpoint: Endpoint, records_file: IO[bytes], stall_timeout_s: float) -> None:
        if endpoint.key_variable:
            register_variable(endpoint.key_variable)
        self.endpoint = endpoint
        self.stall_timeout_s = stall_timeout_s
        self.session = endpoint.create_session()
        self.request_count = 0
        self.failure_count = 0
        self.consecutive_failure_count = 0
        self._records_file = records_file
        self._start_time = time.perf_counter()

    def get_elapsed_s(self) -> float:
        """Returns the seconds since this client was created. Records use this clock."""
        return time.perf_counter() - self._start_time

    async def fetch_path(self, path: str) -> tuple[int, bytes]:
        """Returns the status and the body of a GET request, which is not recorded."""
        async with self.session.get(self.endpoint.url + path, allow_redirects=False) as response:
            return response.status, await response.read()

    def send_chat(
        self,
        request_id: str,
        phase: RequestPhase,
        messages: list[dict[str, Any]],
        token_count: int,
        correlation_id: str,
    ) -> Awaitable[RequestRecord]:
        """Sends a chat completion request, and appends its record."""
        body = {"messages": messages, "max_completion_tokens": token_count}
        headers = {"X-Request-ID": f"{phase}-{request_id}", "X-Correlation-ID": correlation_id}
        return self.send_and_record("/v1/chat/completions", request_id, phase, body, token_count, headers)

    def send_and_record(
        self,
        path: str,
        request_id: str,
        phase: RequestPhase,
        body: dict[str, Any],
        token_count: int,
        headers: dict[str, str],
    ) -> Awaitable[RequestRecord]:
        """Sends a request, and appends its record."""
        return self._append_when_done(self.send_request(path, request_id, phase, body, token_count, headers))

    async def _append_when_done(self, pending_record: Awaitable[RequestRecord]) -> RequestRecord:
        record = await pending_record
        self.append_record(record)
        return record

    def send_request(
        self,
        path: str,
        request_id: str,
        phase: RequestPhase,
        body: dict[str, Any],
        token_count: int,
        headers: dict[str, str],
    ) -> Awaitable[RequestRecord]:
        """Sends a request without appending its record.

        This is not a coroutine function, because a coroutine would keep `body` in memory while the response streams.
        """
        content = msgspec.json.encode({"model": self.endpoint.model, **body, **STREAMING_OPTIONS})
        record = RequestRecord(
            id=request_id,
            phase=phase,
            body_sha256=hashlib.sha256(content).hexdigest(),
            start_s=self.get_elapsed_s(),
            response=Response(streamed=True, forced_token_count=token_count, usage_requested=True),
        )
        request_head = self.endpoint.build_post_head(path, len(content), headers)
        return self._run_exchange([request_head, content], record)

    async def _run_exchange(self, request_buffers: list[bytes], record: RequestRecord) -> RequestRecord:
        exchange = Exchange(record, self._start_time + record.start_s)
        try:
            async with asyncio.timeout(self.stall_timeout_s):
                transport = await self.endpoint.open_connection(exchange)
            try:
                transport.writelines(request_buffers)
                request_buffers.clear()  # frees the prompt
                await exchange.wait_until_finished(self.stall_timeout_s)
            finally:
                transport.abort()
        except TimeoutError:
            exchange.response_parser.set_error(f"no token for {self.stall_timeout_s:g} s")
        except OSError as error:
            if error.errno in LOCAL_RESOURCE_ERRNOS:
                raise InputError(f"this machine cannot open another connection: {error}") from error
            exchange.response_parser.set_error(f"{type(error).__name__}: {error}")
        record.end_s = self.get_elapsed_s()
        self._redact_response(exchange.response_parser.finish())
        return record

    def _redact_response(self, response: Response) -> None:
        response.text = redact_exported(response.text)
        response.reasoning = redact_exported(response.reasoning)
        response.choice_texts = [redact_exported(text) for text in response.choice_texts]
        if response.tool_call_error:
            response.tool_call_error = redact(response.tool_call_error)
        if response.error and self.endpoint.api_key:  # covers a key that is too short for `redact`
            response.error = response.error.replace(self.endpoint.api_key, "[API key]")

    def append_record(self, record: RequestRecord) -> None:
        if record.response.error:
            record.response.error = redact(record.response.error)
        self.request_count += 1
        if record.failed:
            self.failure_count += 1
            self.consecutive_failure_count += 1
        else:
            self.consecutive_failure_count = 0
        self._records_file.write(msgspec.json.encode(record) + b"\n")
        self._records_file.flush()
