"""Tells the supervisor when the script ends by itself."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from typing import Callable

from . import hooks, link
from .hooks import Around
from .process import process

# By process id, since a forked child inherits the exit handlers: those that are watched, and what counts their steps.
_watched: set[int] = set()
_step_counters: dict[int, Callable[[], int]] = {}


def tell_steps_at_exit(count: Callable[[], int]) -> None:
    _step_counters[os.getpid()] = count
    atexit.register(_tell_steps)


def _tell_steps() -> None:
    if count := _step_counters.get(os.getpid()):
        link.send("stepped", steps=count())


def watch() -> None:
    if not _watched:
        atexit.register(_report_end)
        note_exit_status()
    _watched.add(os.getpid())


def note_exit_status() -> None:
    def exit(real: Around, status: object = None) -> None:
        process.exit_status = status
        real(status)

    hooks.around(sys, "exit", exit)


def failure() -> str | None:
    """At exit: how the script failed, if it did."""
    error = getattr(sys, "last_value", None)
    if error is not None:
        return last_line(error)
    return None if process.exit_status in (None, 0) else f"sys.exit({process.exit_status!r})"


def _report_end() -> None:
    """Waits to be killed, so that a wrapper never goes on to its next line."""
    if os.getpid() not in _watched:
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
