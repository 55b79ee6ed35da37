"""Samples one thread's stack from another thread."""

from __future__ import annotations

import collections
import linecache
import os
import threading
import time
from types import CodeType, FrameType
from typing import Callable

from . import frames, hooks, messages, origins, quick_turns

_MAX_FRAMES = 48
_MAX_STACKS = 300
# Handing a batch over, and waiting for a device.
_NOT_THE_STEP = ("primary_batch", "companion_batch", "synchronize")
_GUARD_FOLDER = os.path.join("stallcheck_probe", "guard", "")
_GOLDEN_RATIO = 0.6180339887

# The work meter swaps it for a timed one.
_sleep = time.sleep

#: Functions of the probe that stand for a model which Python cannot look into.
shown_functions: set[CodeType] = set()
#: Functions of the probe that only pass a call of the script's on, such as a sleep.
passing_functions: set[CodeType] = set()

Stack = tuple[tuple[str, int, str], ...]


class Sampler:
    """Samples the thread that makes it, while `active`. Frames from `root` outwards are left out."""

    def __init__(
        self,
        interval: float,
        root: CodeType | None = None,
        role: Callable[[list[FrameType]], str] | None = None,
    ) -> None:
        self.active = False
        self._interval, self._root, self._role = interval, root, role
        self.thread_id = threading.get_ident()
        self._recent: dict[tuple[Stack, str], float] = collections.defaultdict(float)
        self._seconds: dict[tuple[Stack, str], float] = collections.defaultdict(float)
        self._stopped = False
        # By default the sampler would get the GIL only at the next call that releases it.
        quick_turns.begin(self)
        threading.Thread(target=self._run, name="stallcheck-sampler", daemon=True).start()

    def _run(self) -> None:
        last, phase = time.perf_counter(), 0.0
        while not self._stopped:
            # Uneven intervals cannot lock on to the loop's period.
            phase = (phase + _GOLDEN_RATIO) % 1
            _sleep(self._interval * (0.5 + phase))
            sample = self._sample() if self.active else None
            now = time.perf_counter()
            # A C call that holds the GIL delays the sample until it returns, still on its line.
            # Weighing by the time passed gives that line all of it.
            if sample:
                self._recent[sample] += now - last
            last = now

    @frames.OfAnotherThread()
    def _sample(self) -> tuple[Stack, str] | None:
        # The lines come first, since the thread soon goes on.
        lines = {frame: frame.f_lineno or 0 for frame in frames.of_thread(self.thread_id)}
        found: list[FrameType] = []
        for frame in lines:
            code = frame.f_code
            if code is self._root:
                break
            if not frames.in_probe(code) or code in shown_functions:
                found.append(frame)
            elif self._root is not None or code in passing_functions or _is_patch(code):
                continue
            elif not found or code.co_name in _NOT_THE_STEP:
                return None  # The probe's own time is no part of the step.
        found.reverse()
        stack = shortened([(f.f_code.co_filename, lines[f], frames.function_name(f)) for f in found])
        return (stack, self._role(found) if self._role else "") if stack else None

    def settle(self, keep: bool = True) -> None:
        """Keeps or drops the samples since the last call."""
        recent, self._recent = self._recent, collections.defaultdict(float)
        for sample, seconds in recent.copy().items() if keep else ():
            self._seconds[sample] += seconds

    def take(self) -> list[messages.Stack]:
        self.settle()
        taken, self._seconds = self._seconds, collections.defaultdict(float)
        return describe(taken, _MAX_STACKS)

    def stop(self) -> None:
        self._stopped, self.active = True, False
        quick_turns.end(self)


def shortened(stack: list[tuple[str, int, str]]) -> Stack:
    if len(stack) > _MAX_FRAMES:
        del stack[_MAX_FRAMES // 2 : -_MAX_FRAMES // 2]
    return tuple(stack)


def describe(samples: dict[tuple[Stack, str], float], most: int) -> list[messages.Stack]:
    """The largest, as `Stack` of `src/recording/timing.rs`."""
    return [
        {
            "frames": [
                {"place": {"file": file, "line": line, "function": name}, "own_code": frames.is_own_file(file)}
                for file, line, name in stack
            ],
            "source": _source(stack[-1]),
            "own_source": _own_source(stack),
            "in_package": _in_started_package(stack),
            "before_model": role == "before_model",
            "in_environment": role == "in_environment",
            "seconds": seconds,
        }
        for (stack, role), seconds in sorted(samples.items(), key=lambda item: -item[1])[:most]
    ]


def _source(frame: tuple[str, int, str]) -> str:
    return linecache.getline(*frame[:2]).strip()[:200]


def _own_source(stack: Stack) -> str:
    return next((_source(frame) for frame in reversed(stack) if frames.is_own_file(frame[0])), "")


def _in_started_package(stack: Stack) -> messages.Place | None:
    named = (frame for frame in reversed(stack) if not frame[2].endswith(">"))
    found = next((frame for frame in named if origins.is_of_started_package(frame[0])), None)
    return found and frames.at(*found)


def _is_patch(code: CodeType) -> bool:
    return _GUARD_FOLDER in code.co_filename or code.co_filename == hooks.__file__
