"""Notices work that the loop does only now and then, such as evaluating and saving: `Pause` in `src/recording`.

The loop is cut into stretches at each fetch and each update. One that runs late is sampled, and it is a pause if the
samples lie off the call path of an ordinary step.
"""

from __future__ import annotations

import collections
import sys
import threading
import time
from time import perf_counter
from typing import Callable

from .. import frames, messages, package_settings, stacks
from ..step import devices
from ..step.call_path import CallPath, inwards
from .history import LineHistory

# Each look costs the training thread some tens of microseconds.
_LOOK_EVERY = 0.025
_SAMPLE_EVERY = 0.01
# In seconds and in steps. Anything shorter stays in the step's own time.
_SHORTEST = (0.05, 2)
# A host that has run ahead of its device catches up at whichever line reads a result.
_SHORTEST_ON_A_DEVICE = (0.5, 5)
_STRETCHES_KEPT = 9
_MAX_STACKS = 40

_sleep = time.sleep


class Pauses:
    def __init__(self) -> None:
        self.call_path: CallPath | None = None
        #: Called from the watching thread at each look.
        self.on_look: Callable[[], None] | None = None
        self.history = LineHistory()
        #: Another loader than the training's, if the present stretch has fetched from one.
        self.reads: messages.Evaluated | None = None
        self._thread_id = 0
        self._watching = False
        self._after, self._began, self._late_at = "", 0.0, float("inf")
        self._lengths: dict[tuple[str, str], collections.deque[float]] = {}
        self._usual: dict[tuple[str, str], float] = {}
        # When each was taken, the seconds that it stands for, and the stack from where it leaves the call path.
        self._samples: list[tuple[float, float, tuple[stacks.Stack, str] | None]] = []
        self._read_in: dict[stacks.Stack, messages.Evaluated] = {}

    def start(self) -> None:
        self._thread_id = threading.get_ident()
        if not self._watching:
            self._watching = True
            threading.Thread(target=self._watch, name="stallcheck-pauses", daemon=True).start()

    def resume(self, after: str) -> None:
        """The script has control again, after a `fetch` or an `update`."""
        usual = max(self._usual.get((after, "fetch"), 0.0), self._usual.get((after, "update"), 0.0))
        self._after, self._began, self._samples = after, perf_counter(), []
        self.reads, self._read_in = None, {}
        self._late_at = self._began + 1.5 * usual + _SAMPLE_EVERY

    def leave_out(self, seconds: float) -> None:
        self._began += seconds

    def interrupt(self) -> None:
        """The stretch is over, and is no measure of the others."""
        self._after, self._late_at = "", float("inf")

    def reach(self, before: str, at: float) -> messages.Pause | None:
        """Ends the stretch. Returns its pause, if it had one."""
        key, seconds = (self._after, before), at - self._began
        self.interrupt()
        if not key[0]:
            return None
        excess = seconds - self._usual.get(key, 0.0)
        if self._samples and key in self._usual and self._is_pause(excess):
            return {"seconds": excess, "stacks": self.off_call_path(at)}
        lengths = self._lengths.setdefault(key, collections.deque(maxlen=_STRETCHES_KEPT))
        lengths.append(seconds)
        self._usual[key] = sorted(lengths)[(len(lengths) - 1) // 2]
        return None

    def _is_pause(self, excess: float) -> bool:
        least, steps = _SHORTEST_ON_A_DEVICE if devices.asynchronous() else _SHORTEST
        step = sum(seconds for key, seconds in self._usual.items() if key[0] != key[1] or len(self._usual) == 1)
        off_call_path = sum(seconds for _, seconds, stack in self._samples if stack)
        return excess >= max(least, steps * step) and off_call_path >= 0.3 * excess

    def off_call_path(self, until: float) -> list[messages.Stack]:
        """The samples of the present stretch, up to that moment."""
        totals: dict[tuple[stacks.Stack, str], float] = collections.defaultdict(float)
        for at, seconds, stack in self._samples[:]:
            if stack and at <= until:
                totals[stack] += seconds
        described = stacks.describe(totals, _MAX_STACKS)
        for each in described:
            start = each["frames"][0]["place"]
            each["switch"] = package_settings.switch_for(start["file"], start["line"])
            lines = tuple((f["place"]["file"], f["place"]["line"], f["place"]["function"]) for f in each["frames"])
            each["reads"] = self._read_in.get(lines)
        return described

    def _watch(self) -> None:
        last = perf_counter()
        while True:
            _sleep(_SAMPLE_EVERY if last > self._late_at else _LOOK_EVERY)
            samples, now = self._samples, perf_counter()
            if now > self._late_at and self.call_path:
                sample = self._sample(self.call_path)
                samples.append((now, now - max(last, self._began), sample))
                if sample and (reads := self.reads):
                    self._read_in[sample[0]] = reads
            elif self._after:
                self.history.look(self._thread_id)
            last = now
            if on_look := self.on_look:
                on_look()

    @frames.OfAnotherThread()
    def _sample(self, call_path: CallPath) -> tuple[stacks.Stack, str] | None:
        stack = inwards(sys._current_frames().get(self._thread_id))
        depth = call_path.turning(stack)
        if depth is None:
            return None
        lines = [
            (frame.f_code.co_filename, frame.f_lineno or 0, frames.function_name(frame)) for frame in stack[depth:]
        ]
        role = call_path.role(stack)
        # What is off the call path is no part of making an ordinary batch.
        return stacks.shortened(lines), "" if role == "before_model" else role
