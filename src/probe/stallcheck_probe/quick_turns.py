"""Has Python pass the GIL between threads within 0.1 ms, where by default a busy thread keeps it for 5."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator

from .process import process

_INTERVAL = 1e-4

# Askers overlap, and from several threads. The last to end puts the script's own interval back.
_askers: set[object] = set()


def begin(asker: object) -> None:
    if not math.isclose(interval := sys.getswitchinterval(), _INTERVAL, rel_tol=0.05):  # Python rounds it.
        process.switch_interval = interval
    _askers.add(asker)
    sys.setswitchinterval(_INTERVAL)


def end(asker: object) -> None:
    _askers.discard(asker)
    if not _askers:
        sys.setswitchinterval(process.switch_interval)


@contextlib.contextmanager
def meanwhile() -> Iterator[None]:
    asker = object()
    begin(asker)
    try:
        yield
    finally:
        end(asker)
