"""A server that answers wrongly on demand. As an arm's command:  python fake_server.py PORT"""

import asyncio
import contextlib
import itertools
import json
import math
import os
import random
import sys
import threading
import time
from pathlib import Path

from aiohttp import web


def _event(**fields):
    return f"data: {json.dumps({'object': 'chat.completion.chunk', **fields})}\n\n".encode()


def _delta(text, **more):
    return _event(choices=[{"delta": {"content": text}, **more}])


VOCABULARY = range(34, 127)


def get_logprob(previous_token, token):
    """A bigram model: each step away from the token after `previous_token` halves the probability."""
    distance = (token - previous_token - 1) % len(VOCABULARY)
    return (distance + 1) * math.log(0.5)


class FakeServer:
    def __init__(self, fault=None, token_s=0.001, corrupted=0):
        self.fault, self.token_s, self.corrupted = fault, token_s, corrupted
        self.seen = []
        self.is_held = lambda: False

    async def models(self, request):
        if self.fault == "redirect":
            raise web.HTTPPermanentRedirect("/new/v1/models")
        context_limit = 50_000 if self.fault == "short_context" else 100_000
        return web.json_response({"data": [{"id": "m3", "max_model_len": context_limit}]})

    async def health(self, request):
        return web.Response()

    async def metrics(self, request):
        return web.Response(text=f'vllm:corrupted_requests_total{{engine="0"}} {self.corrupted}\n')

    def _score(self, prompt):
        if self.fault == "no_scoring":
            return web.json_response({"error": {"message": "prompt_logprobs is not supported"}}, status=400)
        if self.fault == "nan_scores_400":
            return web.json_response({"error": {"message": "Out of range float values: nan"}}, status=400)
        if self.fault == "scoring_500":
            return web.Response(status=500)
        logprob = {"nan_scores": math.nan, "null_scores": None}
        pairs = itertools.pairwise(prompt)
        entries = [{token: {"logprob": logprob.get(self.fault, get_logprob(last, token))}} for last, token in pairs]
        return web.json_response({"choices": [{"prompt_logprobs": [None, *entries]}]})

    async def complete(self, request):
        body = await request.json()
        if self.fault == "chat_only":
            return web.Response(status=404)
        if "prompt_logprobs" in body:
            return self._score(body["prompt"])
        if self.fault == "no_logprobs" and "logprobs" in body:
            return web.Response(status=422)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        rng, token = random.Random(body["seed"]), body["prompt"][-1]
        for _ in range(body["max_tokens"]):
            await asyncio.sleep(self.token_s)
            logprobs = {option: get_logprob(token, option) for option in VOCABULARY}
            token = rng.choices(VOCABULARY, list(map(math.exp, logprobs.values())))[0]
            if self.fault == "uniform_sampler":
                token = rng.choice(VOCABULARY)
            choice = {"text": chr(token)}
            if "logprobs" in body:
                choice["logprobs"] = {"token_logprobs": [logprobs[token]]}
            if "return_token_ids" in body and self.fault != "no_token_ids":
                choice["token_ids"] = [token]
            await response.write(_event(choices=[choice]))
        usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": body["max_tokens"]}
        await response.write(_event(choices=[{"finish_reason": "length"}], usage=usage) + b"data: [DONE]\n\n")
        return response

    async def chat(self, request):
        body, fault = await request.json(), self.fault
        entry = {"id": request.headers["X-Request-ID"], "body": body, "start": time.monotonic()}
        if fault == "one_hang" and body["max_completion_tokens"] > 1:
            self.fault, fault = None, "hang"
        if fault == "machine":
            print("RuntimeError: CUDA error: uncorrectable ECC error encountered", flush=True)
            fault = "http_500"
        if fault == "echo_environment":
            print("ERROR", dict(os.environ), flush=True)
            return web.Response(status=500, text=" ".join(v for v in os.environ.values() if "CANARY" in v))
        while self.seen and self.is_held():
            await asyncio.sleep(0.02)
        self.seen.append(entry)
        if fault == "http_500":
            return web.Response(status=500, text=f"failed for {request.headers.get('Authorization')}")
        answer = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await answer.prepare(request)
        await answer.write(_delta(""))
        count = body["max_completion_tokens"] - (fault == "too_short")
        self.corrupted += fault == "counter"
        for _ in range(count):
            await asyncio.sleep(self.token_s)
            logprobs = {"null_logprob": None, "bare_nan": float("nan"), "floor_logprob": -9999.0}.get(fault, -1.0)
            text = {"nul": "\0", "talks_about_nan": "NaN error inf ", "empty": ""}.get(fault, "a")
            await answer.write(_delta(text, logprobs={"content": [{"logprob": logprobs}]}))
        while fault == "hang":
            await answer.write(b": ping\n\n")
            await asyncio.sleep(0.05)
        if fault == "reset":
            request.transport.abort()
            return answer
        if fault == "error_event":
            await answer.write(_event(error={"message": "engine dead"}))
        elif fault != "cut":
            await answer.write(_delta("", finish_reason="abort" if fault == "abort" else "length"))
        if fault not in ("no_usage", "cut"):
            total = 5 + count + (fault == "bad_sum")
            await answer.write(
                _event(choices=[], usage={"prompt_tokens": 5, "completion_tokens": count, "total_tokens": total})
            )
        entry["end"] = time.monotonic()
        if fault not in ("no_done", "cut"):
            await answer.write(b"data: [DONE]\n\n")
        return answer

    def app(self):
        app = web.Application(client_max_size=1 << 26)
        gets = {"/v1/models": self.models, "/metrics": self.metrics, "/health": self.health}
        app.add_routes([web.get(*route) for route in gets.items()])
        app.add_routes([web.post("/v1/chat/completions", self.chat), web.post("/v1/completions", self.complete)])
        return app

    @contextlib.contextmanager
    def running(self, tls=None):
        loop, runner = (
            asyncio.new_event_loop(),
            web.AppRunner(self.app(), handler_cancellation=True, shutdown_timeout=1),
        )
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


if __name__ == "__main__":
    # The gate does not know of this file, so a test can make a fault come and go.
    orders = Path(os.environ["FAULT_FILE"])
    server = FakeServer(orders.read_text() if orders.exists() else None, float(os.environ.get("TOKEN_S", "0.005")))
    hang_marker = orders.with_name(f"{os.getpid()}.hung")
    if server.fault in ("first_start_hangs", "start_hangs"):
        hang_marker.touch()
    if server.fault == "first_start_hangs":
        orders.unlink()
    with orders.with_name("servers.txt").open("a") as started:
        print(os.getpid(), file=started)
    hold_file = orders.with_name("hold")
    start_count = len(orders.with_name("servers.txt").read_text().split())
    if hold_file.exists() and start_count > int(hold_file.read_text()):
        server.is_held = hold_file.exists
    if hang_marker.exists():
        threading.Event().wait()
    web.run_app(server.app(), host="127.0.0.1", port=int(sys.argv[1]), handler_cancellation=True, shutdown_timeout=0.1)
