"""The books of one timed window: `Times` in `src/recording/timing.rs`."""

from __future__ import annotations

import math

from .. import messages
from ..loaders import dispatch


class Window:
    def __init__(self, stage: messages.Stage, target: int, began: float, fetches_per_step: float) -> None:
        self.stage, self.target = stage, target
        self.began = began
        self.excluded = 0.0
        self.fetches_per_step = fetches_per_step
        self.fetches = 0
        self.steps = 0
        self.samples: int | None = 0
        self.wait = 0.0
        self.head_batches = 0
        self.head_wait = 0.0
        self.epoch_end: list[float] = []
        self.restart: list[float] = []
        self.pauses: list[messages.Pause] = []
        self.new_shapes = 0
        self._dispatch = dispatch.Counters()

    def count(self, samples: int | None) -> None:
        self.fetches += 1
        self.samples = None if samples is None or self.samples is None else self.samples + samples

    def times(self, ended: float) -> messages.Times:
        seconds = max(ended - self.began - self.excluded, self.wait)
        return {
            # With no update in it, the window has only its fetches to go by.
            "batches": self.steps or math.ceil(self.fetches / self.fetches_per_step),
            "head_batches": round(self.head_batches / self.fetches_per_step),
            "seconds": seconds,
            "dispatch": self._dispatch.since(),
            "samples": self.samples,
            "wait": self.wait,
            "head_wait": self.head_wait,
            "epoch_end": self.epoch_end,
            "restart": self.restart,
            "pauses": self.pauses,
            "new_shapes": self.new_shapes,
        }


class Restart:
    """A loader's start: the time to stop and start the workers, and the wait for the first batch of each."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.batches_left = 0

    def begin(self, seconds: float, workers: int, length: int | None) -> None:
        self.seconds = seconds
        self.batches_left = min(max(workers, 1), length or workers or 1)

    def book_wait(self, window: Window, waited: float) -> None:
        if not self.batches_left:
            window.wait += waited
            return
        window.head_batches += 1
        window.head_wait += waited
        window.excluded += waited
        self.seconds += waited
        self.batches_left -= 1
        if not self.batches_left:
            self.finish(window)

    def finish(self, window: Window) -> None:
        window.restart.append(self.seconds)
        self.batches_left = 0
