"""Ends the epoch early, as the run's last act, and times what the script does until it begins the next."""

from __future__ import annotations

import threading
from time import perf_counter
from typing import NoReturn

from .. import link
from ..loaders.source import Epoch
from .clock import StepClock

# A loop that looks ahead still has a batch or two, perhaps for several optimizers.
_UPDATES_LEFT = 8


class EarlyEnd:
    """Answers with `Gap` of `src/recording/periodic.rs`: when the next epoch begins, or when its patience is over."""

    def __init__(self, clock: StepClock, epoch: Epoch, patience: float) -> None:
        self._clock, self._epoch = clock, epoch
        self._answering = threading.Lock()
        self._updates = 0
        now = perf_counter()
        self._until = now + patience
        clock.boundary.delivered_at = now
        clock.boundary.note_stop(now, now)
        clock.pauses.on_look = self._look

    def on_fetch(self, epoch: Epoch) -> NoReturn:
        if epoch is self._epoch:
            raise StopIteration
        self._answer(epoch.began, finished=True)
        link.await_kill()

    def on_update(self) -> None:
        self._updates += 1
        if self._updates > _UPDATES_LEFT and self._answering.acquire(blocking=False):
            link.ask("epoch_not_ended", is_bare=False)  # It trains on, from another loader.

    def _look(self) -> None:
        if perf_counter() > self._until:
            self._answer(perf_counter(), finished=False)

    def _answer(self, at: float, finished: bool) -> None:
        if self._answering.acquire(blocking=False):
            boundary = self._clock.boundary
            seconds = max(boundary.seconds_until(at) - boundary.stop_seconds, 0.0)
            link.send("epoch_ended", seconds=seconds, finished=finished, stacks=self._clock.pauses.off_call_path(at))
