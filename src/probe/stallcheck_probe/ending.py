"""Tells the supervisor when the script ends by itself."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from typing import Callable, NoReturn

from . import link

_watched_pid = 0
_counted: tuple[int, Callable[[], int]] = (0, int)


def tell_steps_at_exit(count: Callable[[], int]) -> None:
    global _counted
    _counted = (os.getpid(), count)
    atexit.register(_tell_steps)


def _tell_steps() -> None:
    if os.getpid() == _counted[0]:
        link.send("stepped", steps=_counted[1]())


def watch() -> None:
    global _watched_pid
    if not _watched_pid:
        atexit.register(_report_end)
        note_exit_status()
    _watched_pid = os.getpid()


_exit_status: object = None


def note_exit_status() -> None:
    sys.exit = _noting_status(sys.exit)


def failure() -> str | None:
    """At exit: how the script failed, if it did."""
    error = getattr(sys, "last_value", None)
    if error is not None:
        return last_line(error)
    return None if _exit_status in (None, 0) else f"sys.exit({_exit_status!r})"


def _noting_status(real_exit: Callable[..., NoReturn]) -> Callable[..., NoReturn]:
    def exit(status: object = None) -> NoReturn:
        global _exit_status
        _exit_status = status
        real_exit(status)

    return exit


def _report_end() -> None:
    """Waits to be killed, so that a wrapper never goes on to its next line."""
    if os.getpid() != _watched_pid:
        return
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    if message := failure():
        error = getattr(sys, "last_value", None)
        out_of_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
        link.fail("out_of_memory" if out_of_memory else "script", message)
    _tell_steps()
    link.send("finished")
    link.await_kill()


def last_line(error: BaseException) -> str:
    """An error from a worker carries the worker's traceback, which ends with the cause."""
    lines = str(error).strip().splitlines() or [""]
    return lines[-1][:300] if "Traceback" in str(error) else f"{type(error).__name__}: {lines[0][:300]}"


def from_signal(error: BaseException) -> bool:
    """PyTorch reports a dead worker from a signal handler, wherever the main thread happens to be."""
    return str(error).startswith("DataLoader worker")
