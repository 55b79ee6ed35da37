"""Holds back HTTP requests that may change a server. They seem to succeed, unless the script parses the answer."""

from __future__ import annotations

import io
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Callable

from ..hooks import Around
from ..imports import after_import
from . import hosts
from .wrapping import wrap, wrap_on_import

READING_METHODS = ("GET", "HEAD", "OPTIONS", "CONNECT", "PROPFIND")
# Requests that only ask, although they have a body: for a token, for the Hub's files, and to search an index.
_ASKING_PATHS = ("/token", "/paths-info", "/_search", "/_mget", "/_count", "/_search/scroll")
_AWS_TOKEN_PATH = "/latest/api/token"
# No parser takes it for JSON.
_ANSWER = "stallcheck held back this "
_HEADERS = {"Content-Type": "application/json"}

#: Set while a client makes a call that is known to only read.
is_reading = ContextVar("is_reading", default=False)


def install() -> None:
    after_import("http.client", _patch_http_client)
    after_import("httpx", _patch_httpx)
    after_import("httpx2", _patch_httpx)
    wrap_on_import("aiohttp", "ClientSession._request", _request_by_aiohttp)
    wrap_on_import("json.decoder", "JSONDecodeError.__init__", _fail_to_parse)
    wrap_on_import("simplejson.errors", "JSONDecodeError.__init__", _fail_to_parse)


def may_change(method: str, path: str) -> bool:
    path = path.partition("?")[0]
    asks = method.upper() == "POST" and (path.endswith(_ASKING_PATHS) or "/paths-info/" in path)
    asks |= method.upper() == "PUT" and path == _AWS_TOKEN_PATH
    return method.upper() not in READING_METHODS and not asks and not is_reading.get()


def _pretended_answer(method: str, url: str) -> bytes | None:
    """None for a request that may be sent."""
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    if not may_change(method, parts.path) or hosts.is_allowed(host, port):
        return None
    hosts.hold_back(method.upper(), parts.scheme, host, None if port in (80, 443) else port, parts.path)
    return f"{_ANSWER}{method.upper()} {host}".encode()


def _stop_if_pretended(text: object) -> None:
    if isinstance(text, str) and text.startswith(_ANSWER):
        method, _, host = text[len(_ANSWER) :].partition(" ")
        hosts.stop_for_answer(method, host)


def _fail_to_parse(original: Callable[..., None], error: object, /, *args: object, **kwargs: object) -> None:
    _stop_if_pretended(args[1] if len(args) > 1 else None)
    original(error, *args, **kwargs)


class _Replay:
    """In the place of a socket that has this answer waiting."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    def makefile(self, *args: object, **kwargs: object) -> io.BytesIO:
        head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(self._body)}\r\n\r\n"
        return io.BytesIO(head.encode() + self._body)


def _patch_http_client(client: ModuleType) -> None:
    """urllib, urllib3, requests, botocore and most cloud SDKs end here."""

    def begin(
        original: Callable[..., None], connection: Any, method: str, url: str, *args: object, **kwargs: object
    ) -> None:
        original(connection, method, url, *args, **kwargs)
        host, port = connection._tunnel_host or connection.host, connection._tunnel_port or connection.port
        scheme = "https" if connection.default_port == 443 else "http"
        origin = f"{scheme}://{f'[{host}]' if ':' in host and '[' not in host else host}:{port}"
        connection._pretended = _pretended_answer(method, origin + url if url.startswith("/") else url or origin)

    def send(original: Callable[..., None], connection: Any, data: object) -> None:
        answer = vars(connection).pop("_pretended", None)
        try:
            if answer is None:
                original(connection, data)
            elif connection.sock is None:
                connection.connect()  # A server that is down fails as it would have.
        finally:
            connection._pretended = answer

    def respond(original: Around, connection: Any) -> Any:
        answer, usual = vars(connection).pop("_pretended", None), connection.response_class
        if answer is not None:
            connection.response_class = lambda _, *args, **kwargs: usual(_Replay(answer), *args, **kwargs)
        try:
            return original(connection)
        finally:
            connection.response_class = usual

    wrap(client.HTTPConnection, "putrequest", begin)
    wrap(client.HTTPConnection, "send", send)
    wrap(client.HTTPConnection, "getresponse", respond)


def _patch_httpx(httpx: ModuleType) -> None:
    def pretend(request: Any) -> Any:
        answer = _pretended_answer(request.method, str(request.url))
        return answer and httpx.Response(200, headers=_HEADERS, stream=httpx.ByteStream(answer))

    async def handle_async(original: Around, transport: object, request: object) -> Any:
        return pretend(request) or await original(transport, request)

    wrap(
        httpx.HTTPTransport,
        "handle_request",
        lambda original, self, request: pretend(request) or original(self, request),
    )
    wrap(httpx.AsyncHTTPTransport, "handle_async_request", handle_async)


class _AiohttpAnswer:
    status, ok, reason, content_type, headers = 200, True, "OK", _HEADERS["Content-Type"], _HEADERS

    def __init__(self, body: bytes) -> None:
        self._body = body

    async def read(self) -> bytes:
        return self._body

    async def text(self, *args: object, **kwargs: object) -> str:
        return self._body.decode()

    async def json(self, *args: object, **kwargs: object) -> None:
        _stop_if_pretended(self._body.decode())

    async def __aenter__(self, *failure: object) -> _AiohttpAnswer:
        return self

    async def __aexit__(self, *failure: object) -> None:
        pass

    def close(self) -> None:
        pass

    release = raise_for_status = close
    wait_for_close = __aexit__


async def _request_by_aiohttp(original: Around, session: Any, method: str, url: Any, **kwargs: object) -> Any:
    answer = _pretended_answer(method, str(session._build_url(url)))
    return _AiohttpAnswer(answer) if answer else await original(session, method, url, **kwargs)
