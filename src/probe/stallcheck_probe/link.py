"""This process's connection to the supervisor. The messages are those of `src/protocol`."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, cast

from . import messages, same_core
from .process import process

ADDRESS_VARIABLE = "STALLCHECK_CHANNEL"


# Taken before the guard replaces them.
_open, _access = io.open, os.access


def connect() -> None:
    process.stream = _dial()
    send("hello", pid=os.getpid())


def _dial() -> Any:
    address = os.environ[ADDRESS_VARIABLE]
    if sys.platform == "win32":
        return _open_pipe(address)
    else:
        import socket

        with socket.socket(socket.AF_UNIX) as connection:  # The stream keeps it open.
            connection.settimeout(None)
            connection.connect(address)
            return connection.makefile("rwb", buffering=0)


def _open_pipe(address: str) -> Any:
    # A named pipe is busy for a moment after each client, and workers connect together.
    for _ in range(500):
        with contextlib.suppress(OSError):
            return _open(address, "r+b", buffering=0)
        time.sleep(0.01)
    return _open(address, "r+b", buffering=0)


def _write(stream: Any, event: str, fields: Mapping[str, object]) -> None:
    # File names that are not Unicode hold lone surrogates, which JSON readers refuse.
    line = json.dumps({"event": event, **fields}, ensure_ascii=False).encode("utf-8", "replace") + b"\n"
    while line:
        line = line[stream.write(line) :]


def _send(event: str, **fields: object) -> None:
    with process.stream_lock:
        try:
            if process.stream is None:
                connect()
            _write(process.stream, event, fields)
        except OSError:
            await_kill()


def send_heartbeats(heartbeats: Iterable[messages.Heartbeat]) -> None:
    """On a connection of their own: a named pipe takes no write while `ask` is reading from it."""
    try:
        stream = _dial()
        _write(stream, "hello_for_heartbeats", {"pid": os.getpid()})
        for heartbeat in heartbeats:
            _write(stream, "heartbeat", heartbeat)
    except OSError:
        await_kill()


def _ask(event: str, **fields: object) -> messages.Order:
    """Sends an event and returns the order that answers it."""
    with process.stream_lock, same_core.afterwards():
        _send(event, **fields)
        line = b""
        while not line.endswith(b"\n"):
            try:
                part = process.stream.read(4096)
            except OSError:
                part = b""
            if not part:
                await_kill()
            line += part
    order: messages.Order = json.loads(line)
    return order


# With these types mypy knows the fields of each event.
send, ask = cast("messages.Send", _send), cast("messages.Ask", _ask)


def fail(fault: messages.Fault, message: str) -> NoReturn:
    send("failed", fault=fault, message=message)
    await_kill()


def fail_in_probe(error: BaseException) -> NoReturn:
    import traceback

    fail("probe", "".join(traceback.format_exception(type(error), error, error.__traceback__, limit=-6)))


def await_kill() -> NoReturn:
    """Never returns to the script. Exiting at once would let a wrapper run its next line before it is killed."""
    try:
        time.sleep(20)
    finally:
        os._exit(2)


def flag_is_set(name: str) -> bool:
    return _access(os.path.join(process.folder, name), os.F_OK)


def set_flag(name: str, value: bool = True) -> None:
    path = os.path.join(process.folder, name)
    if value:
        _open(path, "wb").close()
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _forget_parent() -> None:
    process.stream, process.stream_lock = None, threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parent)
