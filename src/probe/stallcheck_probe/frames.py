"""Turns Python frames into places in the source."""

from __future__ import annotations

import functools
import os
import sys
from types import CodeType, FrameType
from typing import Any

_PROBE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# Shared by many classes, so that only `self` tells them apart.
SHARED_METHODS = ("forward", "__call__")
GENERATOR_FLAG = 0x20


def in_probe(code: CodeType) -> bool:
    return code.co_filename.startswith(_PROBE_FOLDER)


@functools.cache
def is_own_file(file: str) -> bool:
    if file.startswith("<"):
        return file.startswith("<cell")
    installed = "site-packages" in file or "dist-packages" in file
    return not (installed or file.startswith((_STANDARD_LIBRARY, _PROBE_FOLDER)))


def function_name(frame: FrameType) -> str:
    code = frame.f_code
    qualified: str | None = getattr(code, "co_qualname", None)
    if code.co_varnames[:1] == ("self",) and (qualified is None or code.co_name in SHARED_METHODS):
        instance = frame.f_locals.get("self")
        if instance is not None:
            return f"{type(instance).__name__}.{code.co_name}"
    return qualified or code.co_name


def place(frame: FrameType) -> dict[str, Any]:
    return {"file": frame.f_code.co_filename, "line": frame.f_lineno or 0, "function": function_name(frame)}


def outwards(frame: FrameType | None) -> list[FrameType]:
    found = []
    while frame:
        found.append(frame)
        frame = frame.f_back
    return found


def own_caller() -> dict[str, Any] | None:
    """The user's line that led here."""
    stack = outwards(sys._getframe().f_back)
    return next((place(frame) for frame in stack if is_own_file(frame.f_code.co_filename)), None)


def way_here() -> int:
    """A hash of every line on the stack."""
    return hash(tuple((frame.f_code.co_filename, frame.f_lineno) for frame in outwards(sys._getframe().f_back)))
