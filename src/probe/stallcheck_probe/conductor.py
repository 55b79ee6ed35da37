"""Stands between the training loop and its loaders: every fetch and every optimizer step comes here first."""

from __future__ import annotations

import os
import sys
import threading
from time import perf_counter
from typing import Any

from . import describe, ending, guard, heartbeat, link
from .changes.trial import Trial
from .loaders import discovery
from .loaders.fetcher import Fetcher
from .loaders.selection import Selection
from .loaders.source import Epoch
from .orders import Orders
from .step.clock import StepClock
from .step.window import Window


class Conductor:
    def __init__(self) -> None:
        self.selection = Selection()
        self._trial = Trial()
        self._fetcher = Fetcher(self.selection, self._recover)
        self._clock = StepClock(self.selection, self._fetcher)
        self._orders = Orders(self.selection, self._fetcher, self._clock, self._trial)
        self._window: Window | None = None
        self._inside = threading.local()

    def busy(self) -> bool:
        """Whether this thread is inside a fetch, where a further loader is part of the first."""
        return getattr(self._inside, "fetch", False)

    def on_optimizer_step(self, optimizer: Any) -> None:
        if not discovery.optimizer_steps:
            guard.note_model()
        discovery.optimizer_steps += 1
        describe.note_optimizer(optimizer)
        self.selection.note_step()
        self._clock.note_step()

    def fetch(self, epoch: Epoch, iterator: Any, named: bool = False) -> Any:
        """What the script gets in place of `next(iterator)`."""
        self._inside.fetch = True
        discovery.fetching = True
        heartbeat.fetches += 1
        try:
            if self._window and epoch.source is self.selection.primary:
                return self._fetch_primary(self._window, epoch, iterator)
            if self._window and epoch.source in self.selection.companions:
                return self._clock.companion_batch(self._window, epoch, iterator)
            return self._observe(epoch, iterator, named)
        except Exception as error:
            theirs = error is self._fetcher.script_error or isinstance(error, StopIteration)
            if not theirs and not ending.from_signal(error):
                link.fail_in_probe(error)
            raise
        finally:
            self._fetcher.script_error = None
            self._inside.fetch = False
            discovery.fetching = False

    def _observe(self, epoch: Epoch, iterator: Any, named: bool) -> Any:
        """A fetch from a loader that is not known to feed the training."""
        discovery.start()
        source, entered = epoch.source, perf_counter()
        batch = self._fetcher.fetch(epoch, iterator)
        if not epoch.delivered:
            source.first_batch_seconds = epoch.start_seconds + perf_counter() - entered
        epoch.delivered += 1
        self.selection.note_fetch(source)
        discovery.note_fetch()
        if batch is not None and self.selection.takes(source, named):
            guard.note_model()
            ending.watch()
            discovery.note_selected()
            source.ring.offer(batch)
            self._clock.epoch = epoch
            epoch.announce_workers(iterator)
            self._window = self._orders.first_window(epoch, iterator)
        return batch

    def _fetch_primary(self, window: Window, epoch: Epoch, iterator: Any) -> Any:
        batch = self._clock.primary_batch(window, epoch, iterator)
        if self._orders.profile:
            self._orders.profile.on_batch(window.batches)
        if self._clock.closes(window):
            self._window = self._orders.next_window(window, epoch, iterator)
        self._clock.boundary.delivered_at = perf_counter()
        return batch

    def _recover(self, epoch: Epoch, iterator: Any, error: Exception) -> bool:
        """An error during a trial is the trial's, and the script's own settings get another go."""
        if not self._trial.active:
            return False
        self._trial.abandon(epoch, iterator, error)
        return True


current = Conductor()

if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: globals().update(current=Conductor()))
