"""Reads how long one thread has waited for a core, cheaply enough to do so at every call of a module."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Callable


@contextlib.contextmanager
def of_this_thread() -> Iterator[Callable[[], float]]:
    """Gives what returns the seconds so far. They stay 0 where the system does not count them."""
    with contextlib.ExitStack() as undo:
        try:
            descriptor = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            undo.callback(os.close, descriptor)
            start = read(descriptor)
        except (OSError, IndexError):
            start = None
        yield lambda: 0.0 if start is None else read(descriptor) - start


def read(descriptor: int) -> float:
    return int(os.pread(descriptor, 96, 0).split()[1]) / 1e9
