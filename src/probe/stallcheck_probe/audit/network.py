"""Keeps a script that has finished its few steps from sending their results anywhere."""

from __future__ import annotations

import functools
import socket
from typing import Any, Callable

from .. import imports

_SENDING = ("connect", "connect_ex", "send", "sendall", "sendto", "sendmsg", "sendfile", "write")


def install(on_use: Callable[[], None]) -> None:
    """`on_use` comes before each use of an internet socket, and need not return."""

    def watched(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            if self.family in (socket.AF_INET, socket.AF_INET6):
                on_use()
            return real(self, *arguments, **keywords)

        return method

    def watch(kind: Any) -> None:
        for name in _SENDING:
            if hasattr(kind, name):
                setattr(kind, name, watched(getattr(kind, name)))

    watch(socket.socket)
    imports.after_import("ssl", lambda ssl: watch(ssl.SSLSocket))
