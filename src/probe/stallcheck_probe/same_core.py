"""Keeps a thread on its core across a wait for the supervisor."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator

# Taken before the guard replaces it.
_open = io.open

# Counted from the field after the thread's name.
_CORE_FIELD = 36


@contextlib.contextmanager
def afterwards() -> Iterator[None]:
    """With few cores the supervisor answers from this thread's core, so Linux wakes the thread on another.

    A loop that changes cores after each window runs slower than the script does alone: by a fifth on a shared host.
    """
    before = _core()
    yield
    if sys.platform == "linux" and before is not None and _core() != before:
        allowed = os.sched_getaffinity(0)
        if before in allowed:
            with contextlib.suppress(OSError):
                try:
                    os.sched_setaffinity(0, {before})
                finally:
                    os.sched_setaffinity(0, allowed)


def _core() -> int | None:
    try:
        with _open("/proc/thread-self/stat", "rb", buffering=0) as stat:
            return int(stat.read(4096).rpartition(b")")[2].split()[_CORE_FIELD])
    except (OSError, IndexError):
        return None
