"""Hands the training loop its batches, real or replayed, and books the time in the open window."""

from __future__ import annotations

from time import perf_counter
from typing import Any

from .. import link
from ..loaders.fetcher import Fetcher
from ..loaders.selection import Selection
from ..loaders.source import Epoch, Source
from . import devices
from .boundary import Boundary
from .window import Restart, Window

# A window waits this many batches for an optimizer step to close on.
MAX_ACCUMULATION = 512


class StepClock:
    def __init__(self, selection: Selection, fetcher: Fetcher) -> None:
        self._selection, self._fetcher = selection, fetcher
        self.boundary = Boundary()
        self.restart = Restart()
        self.epoch: Epoch | None = None
        # Of all ranks. One that ran out early would wait for the others, and they for its window to close.
        self.shortest_epoch: int | None = None
        self.discard_from_companions: dict[Source, int] = {}
        self._stepped = False

    def note_step(self) -> None:
        self._stepped = True
        epoch = self.epoch
        if epoch and (epoch.finished or epoch.delivered == epoch.length):
            devices.synchronize()  # Or the last steps' queued work would count as time between epochs.
        self.boundary.stepped_at = perf_counter()

    def closes(self, window: Window) -> bool:
        """Asked once for each batch: whether the window ends with it."""
        at_step = self._stepped or not self._selection.primary_trains
        self._stepped = False
        return window.batches >= window.target + (0 if at_step else MAX_ACCUMULATION)

    def primary_batch(self, window: Window, epoch: Epoch, iterator: Any) -> Any:
        source = epoch.source
        if epoch is not self.epoch:
            self._cross_boundary(window, epoch, iterator)
        elif not epoch.finished:
            self.boundary.previous_gap = perf_counter() - self.boundary.delivered_at
        if epoch.length and self.shortest_epoch and epoch.length > self.shortest_epoch:
            epoch.length, epoch.shifted = self.shortest_epoch, True
        if epoch.delivered == epoch.length:
            devices.synchronize()
        entered = perf_counter()
        try:
            batch, rows = self._next_batch(window, epoch, iterator)
        except StopIteration:
            epoch.finished = True
            self.boundary.note_stop(entered, perf_counter())
            window.excluded += self.boundary.stop_seconds
            raise
        window.count(source.batch_size() or rows)
        if epoch.shifted and epoch.delivered == epoch.length and source.workers():
            self._run_out(window, epoch, iterator)
        return batch

    def companion_batch(self, window: Window, epoch: Epoch, iterator: Any) -> Any:
        source, companions = epoch.source, self._fetcher.companions
        if source not in companions or companions[source][0] is not epoch:
            epoch.announce_workers(iterator)
            # Starting its workers is not part of the step with free data.
            window.excluded += epoch.start_seconds if window.stage == "cached_batch" and not epoch.delivered else 0
        companions[source] = (epoch, iterator)
        began = perf_counter()
        self._fetcher.discard(epoch, iterator, self.discard_from_companions.pop(source, 0))
        window.excluded += perf_counter() - began
        return self._next_batch(window, epoch, iterator)[0]

    def _run_out(self, window: Window, epoch: Epoch, iterator: Any) -> None:
        """After a replay the workers are still busy at the epoch's end, and stopping them would seem to take long."""
        devices.synchronize()
        began = perf_counter()
        self._fetcher.run_out(epoch, iterator)
        window.excluded += perf_counter() - began

    def _next_batch(self, window: Window, epoch: Epoch, iterator: Any) -> tuple[Any, int | None]:
        source, entered = epoch.source, perf_counter()
        if epoch.shifted and not epoch.has_run_out and epoch.length is not None and epoch.delivered >= epoch.length:
            raise StopIteration  # Schedulers and progress bars count on the epoch's own length.
        if window.stage == "cached_batch" and source.ring.kept and epoch.delivered != epoch.length:
            batch, rows = source.ring.replay()
            epoch.shifted = True
            if not devices.asynchronous():  # Otherwise the copy overlaps the device's work.
                window.excluded += perf_counter() - entered
        else:
            batch = self._fetcher.fetch(epoch, iterator)
            waited = perf_counter() - entered
            if source is self._selection.primary:
                self.restart.book_wait(window, waited)
            else:
                window.wait += waited
            rows, is_new = (None, False) if batch is None else source.ring.offer(batch)
            window.new_shapes += is_new
        epoch.delivered += 1
        self._selection.note_fetch(source)
        return batch, rows

    def _cross_boundary(self, window: Window, epoch: Epoch, iterator: Any) -> None:
        previous, self.epoch, source = self.epoch, epoch, epoch.source
        assert previous
        if epoch.delivered:  # The script took a look through a second iterator, and is back.
            return
        if not (previous.finished and previous.shifted):
            source.length_seen = previous.delivered
        if self.restart.batches_left:
            self.restart.finish(window)
        between = self.boundary.seconds_until(epoch.began)
        window.epoch_end.append(between)
        window.excluded += between + epoch.start_seconds
        epoch.announce_workers(iterator)
        stop_seconds = self.boundary.take_stop_seconds()
        if window.stage == "full_step":
            self.restart.begin(stop_seconds + epoch.start_seconds, source.workers(), epoch.length)
        elif source.workers():
            began = perf_counter()
            link.ask("hold")
            window.excluded += perf_counter() - began
