"""Streams tokens at a fixed rate, to load-test a client:  python load_server.py PORT TTFT_S TPOT_S"""

import argparse
import asyncio
import re
import time
from dataclasses import asdict, dataclass

import uvloop
from aiohttp import web

# The body is searched instead of parsed, so that a long prompt costs this server little CPU time.
MAX_TOKENS_FIELD = re.compile(rb'"max_(?:completion_)?tokens": ?(\d+)')
CHUNK_PREFIX = b'data: {"id":"c","object":"chat.completion.chunk","created":1,"model":"m3","choices":'
TOKEN_CHUNK = CHUNK_PREFIX + b'[{"index":0,"delta":{"content":"a"},"finish_reason":null}]}\n\n'
FINISH_CHUNK = CHUNK_PREFIX + b'[{"index":0,"delta":{},"finish_reason":"length"}]}\n\n'
USAGE_CHUNK = CHUNK_PREFIX + b'[],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}\n\n'
DONE_EVENT = b"data: [DONE]\n\n"


@dataclass
class ServerStats:
    """The response of GET /stats."""

    first_request_time: float = 0
    chunk_count: int = 0  # excludes the one-token warm-up requests
    stream_count: int = 0
    max_stream_count: int = 0


def run_server(port: int, ttft_s: float, tpot_s: float) -> None:
    stats = ServerStats()

    async def handle_stats(request: web.Request) -> web.Response:
        return web.json_response(asdict(stats))

    async def handle_chat(request: web.Request) -> web.StreamResponse:
        stats.first_request_time = stats.first_request_time or time.time()
        body = await request.content.read()
        prompt_tokens = len(body)
        token_count = int(MAX_TOKENS_FIELD.findall(body)[-1])
        del body
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        stats.stream_count += 1
        stats.max_stream_count = max(stats.max_stream_count, stats.stream_count)
        try:
            for token_index in range(token_count):
                await asyncio.sleep(ttft_s if token_index == 0 else tpot_s)
                await response.write(TOKEN_CHUNK)
                if token_count > 1:
                    stats.chunk_count += 1
            usage_chunk = USAGE_CHUNK % (prompt_tokens, token_count, prompt_tokens + token_count)
            await response.write(FINISH_CHUNK + usage_chunk + DONE_EVENT)
        finally:
            stats.stream_count -= 1
        return response

    app = web.Application()
    app.add_routes([web.get("/stats", handle_stats), web.post("/v1/chat/completions", handle_chat)])
    web.run_app(app, host="127.0.0.1", port=port, backlog=4096, print=None, loop=uvloop.new_event_loop())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("ttft_s", type=float)
    parser.add_argument("tpot_s", type=float)
    arguments = parser.parse_args()
    run_server(arguments.port, arguments.ttft_s, arguments.tpot_s)


if __name__ == "__main__":
    main()
