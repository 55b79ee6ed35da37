"""Keeps a script that has finished its few steps from sending their results anywhere."""

from __future__ import annotations

import socket
from typing import Callable

from .. import hooks, imports

_SENDING = ("connect", "connect_ex", "send", "sendall", "sendto", "sendmsg", "sendfile", "write")


def install(on_use: Callable[[], None]) -> None:
    """`on_use` comes before each use of an internet socket, and need not return."""

    def note(connection: socket.socket) -> None:
        if connection.family in (socket.AF_INET, socket.AF_INET6):
            on_use()

    def watch(kind: object) -> None:
        for name in _SENDING:
            hooks.before(kind, name, note)

    watch(socket.socket)
    imports.after_import("ssl", lambda ssl: watch(ssl.SSLSocket))
