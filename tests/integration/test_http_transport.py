"""Redirects and TLS between the replayer and a server."""

import asyncio
import os
import ssl
import subprocess

import pytest
from aiohttp import web

from fake_server import FakeServer
from m3gate.client.endpoint import Endpoint
from m3gate.system.outcome import InputError
from support import request, run_cli, write_trace


class RedirectingServer(FakeServer):
    def __init__(self, location, redirects_models):
        super().__init__()
        self.location = location
        self.redirects_models = redirects_models

    async def chat(self, request):
        return web.Response(status=307, headers={"Location": self.location + request.path + "?token=hunter2"})

    async def models(self, request):
        return await (self.chat(request) if self.redirects_models else super().models(request))


def test_a_redirect_is_bad_input_and_is_not_followed(tmp_path, tokenizer_file):
    destination = FakeServer()
    with destination.running() as location:
        with RedirectingServer(location, redirects_models=True).running() as url:  # noqa: SIM117
            with pytest.raises(InputError, match=f"redirects with status 307 to '{location}/v1/models'"):
                asyncio.run(Endpoint(url, "m3").fetch_context_limit(None))
        with RedirectingServer(location, redirects_models=False).running() as url:
            options = [f"--url={url}", "--model=m3", f"--tokenizer={tokenizer_file}", f"--out={tmp_path / 'run'}"]
            trace = write_trace(tmp_path / "trace.json", [request(0, [1]), request(1, [1, 2])])
            result = run_cli("replay", trace, *options)
    assert result.returncode == 2
    assert f"redirects with status 307 to '{location}/v1/chat/completions'" in result.stderr
    assert destination.seen == []


@pytest.mark.slow
def test_https_checks_the_certificate(tmp_path, tokenizer_file):
    pem_path = tmp_path / "server.pem"
    trace = write_trace(tmp_path / "t.json", [request(0, [1]), request(1, [1, 2])])
    subject_options = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-nodes", "-keyout", pem_path, "-out", pem_path, *subject_options], check=True
    )
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(pem_path)
    with FakeServer().running(ssl_context) as url:
        arguments = ["replay", trace, "--model=m3", f"--tokenizer={tokenizer_file}", "--duration=0.3", f"--url={url}"]
        assert "CERTIFICATE_VERIFY_FAILED" in run_cli(*arguments, "--out=a", cwd=tmp_path).stderr
        environment = os.environ | {"SSL_CERT_FILE": str(pem_path)}
        assert run_cli(*arguments, "--out=b", cwd=tmp_path, env=environment).returncode == 0
