"""Samples one thread's stack from another thread."""

from __future__ import annotations

import collections
import linecache
import sys
import threading
import time
from types import CodeType
from typing import Any

from . import frames

_MAX_FRAMES = 48
_MAX_STACKS = 300
_GOLDEN_RATIO = 0.6180339887

# The work meter swaps it for a timed one.
_sleep = time.sleep

_Stack = tuple[tuple[str, int, str], ...]


class Sampler:
    """Samples the thread that makes it, while `active`. Frames from `root` outwards are left out."""

    def __init__(self, interval: float, root: CodeType | None = None) -> None:
        self.active = False
        self._interval, self._root = interval, root
        self._thread_id = threading.get_ident()
        self._seconds: dict[_Stack, float] = collections.defaultdict(float)
        self._stopped = False
        # By default the sampler would get the GIL only at the next call that releases it.
        self._switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-4)
        threading.Thread(target=self._run, name="stallcheck-sampler", daemon=True).start()

    def _run(self) -> None:
        last, phase = time.perf_counter(), 0.0
        while not self._stopped:
            # Uneven intervals cannot lock on to the loop's period.
            phase = (phase + _GOLDEN_RATIO) % 1
            _sleep(self._interval * (0.5 + phase))
            stack = self._stack() if self.active else None
            now = time.perf_counter()
            # A C call that holds the GIL delays the sample until it returns, still on its line.
            # Weighing by the time passed gives that line all of it.
            if stack:
                self._seconds[stack] += now - last
            last = now

    def _stack(self) -> _Stack | None:
        found = []
        for frame in frames.outwards(sys._current_frames().get(self._thread_id)):
            code = frame.f_code
            if code is self._root:
                break
            if not frames.in_probe(code):
                found.append((code.co_filename, frame.f_lineno or 0, frames.function_name(frame)))
            elif self._root is None and "guard" not in code.co_filename and not found:
                return None  # The probe's own time is no part of the step.
        if len(found) > _MAX_FRAMES:
            del found[_MAX_FRAMES // 2 : -_MAX_FRAMES // 2]
        return tuple(reversed(found))

    def take(self) -> list[dict[str, Any]]:
        taken, self._seconds = self._seconds, collections.defaultdict(float)
        largest = sorted(taken.copy().items(), key=lambda item: -item[1])[:_MAX_STACKS]
        return [
            {
                "frames": [
                    {"place": {"file": file, "line": line, "function": name}, "own_code": frames.is_own_file(file)}
                    for file, line, name in stack
                ],
                "source": _source(stack[-1]),
                "own_source": _own_source(stack),
                "seconds": seconds,
            }
            for stack, seconds in largest
        ]

    def stop(self) -> None:
        self._stopped, self.active = True, False
        sys.setswitchinterval(self._switch_interval)


def _source(frame: tuple[str, int, str]) -> str:
    return linecache.getline(*frame[:2]).strip()[:200]


def _own_source(stack: _Stack) -> str:
    return next((_source(frame) for frame in reversed(stack) if frames.is_own_file(frame[0])), "")
