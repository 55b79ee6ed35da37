"""The last check before Python sends anything. What no client's wrapper has held back must be known to only read."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, Callable
from weakref import WeakKeyDictionary

from ..hooks import Around
from ..imports import after_import
from . import hosts, servers, web
from .wrapping import wrap

#: Names the change in a message, or gives None.
Check = Callable[[bytes], "str | None"]

_METHODS = (*web.READING_METHODS, "POST", "PUT", "PATCH", "DELETE", "MKCOL", "MOVE", "COPY", "PROPPATCH")
_REQUEST_STARTS = tuple(f"{method} ".encode() for method in _METHODS)
_TLS_HANDSHAKE = b"\x16\x03"
_HEAD_BYTES = 2048
# The first three are checked further up. The others talk to a proxy, a debugger or a helper process of their own.
_TRUSTED_MODULES = ("pymysql.", "httpx.", "httpx2.", "socks.", "dns.", "debugpy.", "_pydevd_bundle.", "py4j.", "wandb.")
_DNS_AND_TIME = (53, 123)

_checks: WeakKeyDictionary[Any, Check | None] = WeakKeyDictionary()


def install() -> None:
    after_import("socket", _patch_socket)
    after_import("ssl", _patch_ssl)


def _patch_socket(socket: ModuleType) -> None:
    internet = (socket.AF_INET, socket.AF_INET6)

    def look_up(original: Around, /, *args: object, **kwargs: object) -> Any:
        found, name = original(*args, **kwargs), args[0] if args else kwargs.get("host")
        for *_, address in found if isinstance(name, (str, bytes)) else ():
            hosts.note_lookup((name.decode() if isinstance(name, bytes) else str(name)).lower(), address[0])
        return found

    def listen(original: Callable[..., None], connection: Any, *backlog: int) -> None:
        original(connection, *backlog)
        if connection.family in internet:
            hosts.note_listener(connection.getsockname()[1])

    def send(original: Around, connection: Any, data: Any, *rest: Any) -> Any:
        if _checks.get(connection, True) is not None:
            if connection.family not in internet:
                _checks[connection] = None
            elif connection.type != socket.SOCK_DGRAM:
                _check_stream(connection, data)
            elif _holds_back_datagram(rest[-1] if rest and isinstance(rest[-1], tuple) else connection.getpeername()):
                return memoryview(data).nbytes
        return original(connection, data, *rest)

    def send_pieces(original: Around, connection: Any, pieces: Any, *rest: object) -> Any:
        pieces = list(pieces)
        if pieces and connection.family in internet and connection.type != socket.SOCK_DGRAM:
            _check_stream(connection, pieces[0])
        return original(connection, pieces, *rest)

    wrap(socket, "getaddrinfo", look_up)
    wrap(socket.socket, "listen", listen)
    wrap(socket.socket, "sendmsg", send_pieces)
    for name in ("send", "sendall", "sendto"):
        wrap(socket.socket, name, send)


def _patch_ssl(ssl: ModuleType) -> None:
    def send(original: Around, connection: object, data: object, *rest: object) -> Any:
        _check_stream(connection, data)
        return original(connection, data, *rest)

    def write(original: Around, session: Any, data: Any) -> Any:
        """As under asyncio, where the socket sees only what is encrypted."""
        if not session.server_side:
            _check(session, data, session.server_hostname or "localhost", None)
        return original(session, data)

    wrap(ssl.SSLSocket, "send", send)
    wrap(ssl.SSLSocket, "write", send)
    wrap(ssl.SSLObject, "write", write)


def _holds_back_datagram(address: tuple[Any, ...]) -> bool:
    host, port = address[:2]
    if port in _DNS_AND_TIME or hosts.is_allowed(host, port):
        return False
    hosts.hold_back("SEND", "udp", hosts.name_of(host), port)
    return True


def _check_stream(connection: Any, data: object) -> None:
    if _checks.get(connection, True) is None:
        return
    try:
        own_port, (address, port, *_) = connection.getsockname()[1], connection.getpeername()
    except OSError:  # The send is about to fail.
        return
    if connection not in _checks and hosts.is_own_port(own_port):
        _checks[connection] = None
    _check(connection, data, address, port)


def _check(connection: object, data: Any, address: str, port: int | None) -> None:
    head = memoryview(data).cast("B")[:_HEAD_BYTES].tobytes()
    if head and connection not in _checks:
        _checks[connection] = None if hosts.is_allowed(address, port) else _check_for(head)
    check = _checks.get(connection)
    change = check and head and check(bytes(data) if check is servers.redis_change else head)
    if change:
        host = hosts.name_of(address)
        hosts.stop(f"It was about to send {change} to {host}, in a way that cannot be held back.", host)


def _check_for(head: bytes) -> Check | None:
    """By the first bytes that the client sends."""
    if head.startswith(_REQUEST_STARTS):
        return _http_change
    if head.startswith(b"*"):
        return servers.redis_change
    if servers.is_mongo(head):
        return servers.mongo_change
    frame: Any = sys._getframe()
    while frame and not f"{frame.f_globals.get('__name__')}.".startswith(_TRUSTED_MODULES):
        frame = frame.f_back
    is_known = frame or head.startswith(_TLS_HANDSHAKE)
    return None if is_known else lambda _: "something that the guard cannot read"


def _http_change(head: bytes) -> str | None:
    from urllib.parse import urlsplit

    if not head.startswith(_REQUEST_STARTS):
        return None
    text = head.decode("latin-1")
    (method, target, *_), headers = text.split(" ", 2), text.lower().partition("\r\n\r\n")[0]
    # Through a proxy, only this header names the server.
    server = urlsplit("//" + headers.partition("\r\nhost:")[2].partition("\r")[0].strip())
    if server.hostname and hosts.is_allowed(server.hostname, server.port):
        return None
    if "upgrade: websocket" in headers:
        return "messages over a WebSocket"
    return f"a {method} request" if web.may_change(method, target) else None
