"""HTTP framing and content encodings."""

import asyncio
import gzip
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3gate.client import exchange as exchange_module
from m3gate.client.exchange import Exchange
from m3gate.client.records import RequestPhase, RequestRecord
from m3gate.client.response import Response
from m3gate.scanning.responses import find_first_symptom
from m3gate.system.outcome import InputError
from scan_samples import (
    build_events,
    format_stream,
)

STREAM = format_stream(build_events()).encode()
ENCODERS = [
    ("identity", bytes),
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("gzip", lambda body: gzip.compress(body[:50]) + gzip.compress(body[50:])),
]
EVENT = b'data: {"choices": [{"text": "a"}]}\n\n'


def create_exchange():
    record = RequestRecord(
        id="", phase=RequestPhase.PROFILE, body_sha256="", start_s=0, response=Response(streamed=True)
    )
    return Exchange(record, start_time=0)


def feed_packets(exchange, message, packet_size):
    for start in range(0, len(message), packet_size):
        exchange.data_received(message[start : start + packet_size])


def receive_response(encoding, body, packet_size=1000):
    exchange = create_exchange()
    head = f"HTTP/1.1 200 OK\r\nContent-Encoding: {encoding}\r\nContent-Length: {len(body)}\r\n\r\n"
    feed_packets(exchange, head.encode() + body, packet_size)
    asyncio.run(exchange.wait_until_finished(stall_timeout_s=1))
    return exchange.response_parser.finish()


@given(st.sampled_from(ENCODERS), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 200))
def test_encoding_and_line_terminator_do_not_change_the_response(encoder, newline, packet_size):
    encoding, encode = encoder
    response = receive_response(encoding, encode(STREAM.replace(b"\n", newline)), packet_size)
    assert (response.text, find_first_symptom(response)) == ("fine", None)


def test_invalid_gzip_and_a_decompression_bomb_are_errors(monkeypatch):
    assert "not valid gzip" in receive_response("gzip", STREAM).error
    monkeypatch.setattr(exchange_module, "MAX_RESPONSE_BYTES", 1 << 20)
    assert "exceeds" in receive_response("gzip", gzip.compress(b" " * (3 << 20))).error


def test_an_unsupported_encoding_is_bad_input():
    with pytest.raises(InputError, match="Content-Encoding 'br'"):
        receive_response("br", STREAM)


@pytest.mark.parametrize("packet_size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("message", "status", "text", "error"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\n" + EVENT, 200, "a", None),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 36\r\n\r\n" + EVENT, 200, "a", None),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n24\r\n" + EVENT + b"\r\n", 200, "a", "was lost"),
        (b"HTTP/1.1 503 Busy\r\nContent-Length: 5\r\n\r\nlater", 503, "", "later"),
        (b"SSH-2.0-OpenSSH\r\n", None, "", "not valid HTTP"),
        (b"", None, "", "was lost"),
    ],
)
def test_response_framing(message, status, text, error, packet_size):
    exchange = create_exchange()
    feed_packets(exchange, message, packet_size)
    exchange.connection_lost(None)
    response = exchange.response_parser.finish()
    assert (response.status, response.text) == (status, text)
    if error is None:
        assert response.error is None
    else:
        assert error in response.error
