"""The address, model name and API key of an OpenAI-style server."""

import asyncio
import functools
import os
import re
import ssl
from dataclasses import dataclass

import aiohttp
import msgspec
from yarl import URL

from m3gate.system.outcome import InputError

DEFAULT_TIMEOUT = aiohttp.ClientTimeout(total=30)
REDIRECT_STATUSES = (301, 302, 303, 307, 308)


def describe_redirect(status: int, location: str) -> str:
    """Omits the credentials and the query of `location`. Following it could send the API key to another origin."""
    destination = re.sub(r"(?<=//)[^/]*@|[?#].*", "", location)
    return f"redirects with status {status} to {destination!r}; m3gate follows no redirect, so give it the final URL"


class UnreachableError(InputError):
    """The server did not respond, which may be temporary."""


class _ModelEntry(msgspec.Struct):
    id: str
    max_model_len: int | None = None


class _ModelList(msgspec.Struct):
    data: list[_ModelEntry]


@dataclass(frozen=True)
class Endpoint:
    address: str
    model: str
    key_variable: str | None = None  # the environment variable that holds the API key

    @property
    def api_key(self) -> str:
        return os.environ.get(self.key_variable, "").strip() if self.key_variable else ""

    @property
    def url(self) -> str:
        return self.address.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")

    @functools.cached_property
    def _headers(self) -> dict[str, str]:
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise InputError(f"{self.key_variable} must be printable ASCII")
        # uvicorn closes idle connections, and llama.cpp closes one after a streamed response. A request on such a
        # connection would fail and look like a server fault, so connections are never reused.
        headers = {"Content-Type": "application/json", "Connection": "close"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        return headers

    @functools.cached_property
    def _parsed_url(self) -> URL:
        return URL(self.url)

    @functools.cached_property
    def _ssl_context(self) -> ssl.SSLContext | None:
        return ssl.create_default_context() if self._parsed_url.scheme == "https" else None

    def create_session(self, timeout: aiohttp.ClientTimeout = DEFAULT_TIMEOUT) -> aiohttp.ClientSession:
        """Creates a session for non-streaming requests. Streaming requests use `open_connection`."""
        headers = self._headers  # may raise, so it is read before the connector is created
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True), timeout=timeout, headers=headers)

    async def open_connection(self, protocol: asyncio.Protocol) -> asyncio.Transport:
        host = self._parsed_url.raw_host or ""
        port = self._parsed_url.port or 0
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_connection(lambda: protocol, host, port, ssl=self._ssl_context)
        return transport

    def build_post_head(self, path: str, content_length: int, headers: dict[str, str]) -> bytes:
        """Returns the request line and the headers of a POST request, with the blank line that ends them."""
        fields = {"Host": self._parsed_url.raw_authority, "Content-Length": content_length, **self._headers, **headers}
        request_line = f"POST {self._parsed_url.raw_path.rstrip('/')}{path} HTTP/1.1\r\n"
        header_lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        return f"{request_line}{header_lines}\r\n".encode()

    async def _fetch_models(self) -> dict[str, _ModelEntry] | None:
        """Returns the served models by id, or None if the server does not list them."""
        models_url = f"{self.url}/v1/models"
        try:
            async with self.create_session() as session, session.get(models_url, allow_redirects=False) as response:
                body = await response.read()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise UnreachableError(f"{self.url} does not answer: {type(error).__name__}: {error}") from error
        location = response.headers.get("Location", "")
        # A redirect that only adds a trailing slash concerns this route, not the base URL.
        if response.status in REDIRECT_STATUSES and not location.endswith("/v1/models/"):
            raise InputError(f"{self.url} {describe_redirect(response.status, location)}")
        if response.status in (401, 403):
            variable = self.key_variable or "an environment variable, and set the arm's api_key_env to its name"
            raise InputError(f"{self.url} returned status {response.status}; put its API key in {variable}")
        try:
            return {entry.id: entry for entry in msgspec.json.decode(body, type=_ModelList).data}
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None

    async def fetch_context_limit(self, max_context: int | None) -> int | None:
        """Returns `max_context`, or the server's context length if that is None.

        Raises InputError for a wrong URL, API key, model name or `max_context`, so that a configuration error is
        not later reported as a server fault.
        """
        models = await self._fetch_models()
        if models is None:
            return max_context
        if self.model not in models:
            raise InputError(f"{self.url} serves {', '.join(models)}, not {self.model}")
        server_limit = models[self.model].max_model_len
        if server_limit and max_context and max_context > server_limit:
            raise InputError(
                f"{self.url} takes {server_limit} tokens of context, not {max_context}; lower the maximum context"
            )
        return max_context or server_limit
