"""Turns Python frames into places in the source."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from types import CodeType, FrameType
from typing import Any

from . import messages, origins
from .process import process

is_own_file = origins.is_own

# Shared by many classes, so that only `self` tells them apart.
SHARED_METHODS = ("forward", "__call__")
GENERATOR_FLAG = 0x20

_looking = threading.Lock()
if sys.platform != "win32":
    os.register_at_fork(before=_looking.acquire, after_in_parent=_looking.release, after_in_child=_looking.release)


class OfAnotherThread(contextlib.ContextDecorator):
    """Up to Python 3.11 a look at a frame can start a collection, during which its thread goes on and frees it.

    A generator would be slower to enter, and the sampler has the GIL for only 100 microseconds."""

    def __enter__(self) -> None:
        _looking.acquire()
        self._was_enabled, process.looker = gc.isenabled(), threading.get_ident()
        gc.disable()

    def __exit__(self, *_: object) -> None:
        process.looker = None
        if self._was_enabled:
            gc.enable()
        _looking.release()


def self_of(frame: FrameType) -> Any:
    """None in another thread of a free-threaded Python, which a look at a running frame's variables can crash."""
    is_unsafe = process.looker == threading.get_ident() and not getattr(sys, "_is_gil_enabled", lambda: True)()
    return None if is_unsafe else frame.f_locals.get("self")


def in_probe(code: CodeType) -> bool:
    return code.co_filename.startswith(origins.PROBE_FOLDER)


def function_name(frame: FrameType) -> str:
    code = frame.f_code
    qualified: str | None = getattr(code, "co_qualname", None)
    if code.co_varnames[:1] == ("self",) and (qualified is None or code.co_name in SHARED_METHODS):
        instance = self_of(frame)
        if instance is not None:
            return f"{type(instance).__name__}.{code.co_name}"
    return qualified or code.co_name


def at(file: str, line: int, function: str = "") -> messages.Place:
    return {"file": file, "line": line, "function": function}


def place(frame: FrameType) -> messages.Place:
    return at(frame.f_code.co_filename, frame.f_lineno or 0, function_name(frame))


def place_of(code: CodeType) -> messages.Place:
    """Where a function is defined."""
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return at(code.co_filename, code.co_firstlineno, name)


def outwards(frame: FrameType | None) -> list[FrameType]:
    """Never with the caller's own frame. A variable of it that held this list would make a cycle, and so keep the
    script's dropped iterators and their workers alive."""
    found = []
    frame = frame.f_back if frame and frame is sys._getframe(1) else frame
    while frame:
        found.append(frame)
        frame = frame.f_back
    return found


def of_thread(thread_id: int) -> list[FrameType]:
    """From the innermost outwards. Call it under `OfAnotherThread`."""
    return outwards(sys._current_frames().get(thread_id))


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def own_place(stack: list[FrameType]) -> messages.Place | None:
    """The first line in it that is the user's."""
    return next((place(frame) for frame in stack if is_own_file(frame.f_code.co_filename)), None)


def own_caller() -> messages.Place | None:
    """The user's line that led here. Where they have no script, that of the package which they started."""
    stack = outwards(sys._getframe().f_back)
    own = (frame for frame in stack if is_own_file(frame.f_code.co_filename))
    packaged = (frame for frame in stack if origins.is_of_started_package(frame.f_code.co_filename))
    found = next(own, None) or next((frame for frame in packaged if frame.f_code.co_name != "__init__"), None)
    return found and place(found)


def way_here() -> int:
    """A hash of every line on the stack."""
    return hash(tuple((frame.f_code.co_filename, frame.f_lineno) for frame in outwards(sys._getframe().f_back)))
