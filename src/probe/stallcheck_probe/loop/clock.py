"""Hands the training loop its batches, real or replayed, and books the time in the open window."""

from __future__ import annotations

from time import perf_counter
from typing import Any

from .. import link, spans
from ..loaders.fetcher import Fetcher
from ..loaders.selection import Selection
from ..loaders.source import Epoch, NoBatch, Source
from ..step import devices
from .boundary import Boundary
from .counter import StepCounter
from .pauses import Pauses
from .window import Restart, Window

# A window waits this many batches for an optimizer step to close on.
MAX_ACCUMULATION = 512


class StepClock:
    def __init__(self, selection: Selection, fetcher: Fetcher) -> None:
        self._selection, self._fetcher = selection, fetcher
        self.boundary = Boundary()
        self.restart = Restart()
        self.counter = StepCounter()
        self.pauses = Pauses()
        self.epoch: Epoch | None = None
        # Of all ranks. One that ran out early would wait for the others, and they for its window to close.
        self.shortest_epoch: int | None = None
        self.discard_from_companions: dict[Source, int] = {}
        self._stepped = False
        # Spent stopping workers since the last update.
        self._dropping = 0.0

    def end_stretch(self, window: Window, before: str, at: float) -> bool:
        """Takes a pause out of the window. Returns whether there was one."""
        began = perf_counter()
        pause = self.pauses.reach(before, at)
        if pause:
            window.pauses.append({**pause, "step": self.counter.steps_so_far()})
            # Describing a pause can take the reading of a package's source.
            window.excluded += pause["seconds"] + perf_counter() - began
        return bool(pause)

    def note_loader_stopped(self, window: Window, epoch: Epoch, seconds: float) -> None:
        """An iterator that the script drops stops its workers there and then, outside any fetch."""
        if epoch.source is self._selection.primary and (epoch.source.rebuilding or not epoch.finished):
            self.boundary.stop_seconds += seconds
            self.pauses.leave_out(seconds)
            self._dropping += seconds
            window.excluded += seconds

    def note_step(self) -> None:
        self._stepped = True
        spans.note_step()
        epoch = self.epoch
        if epoch and (epoch.finished or epoch.delivered == epoch.length):
            devices.synchronize()  # Or the last steps' queued work would count as time between epochs.
        self.boundary.stepped_at, self._dropping = perf_counter(), 0.0

    def closes(self, window: Window) -> bool:
        """Asked once for each batch: whether the window ends with it."""
        stepped, self._stepped = self._stepped, False
        if not self._selection.primary_trains:
            return window.fetches >= window.target
        if stepped:
            return window.steps >= window.target
        return window.fetches >= window.target * window.fetches_per_step + MAX_ACCUMULATION

    def arrive(self, window: Window, epoch: Epoch) -> bool:
        """The loop asks for a batch. Returns whether it has been at other work than a step."""
        if epoch is self.epoch or epoch.delivered or not self.epoch:
            return self.end_stretch(window, "fetch", perf_counter())
        epoch.source.rebuilding = epoch.rebuilding(self.epoch)
        if epoch.source.rebuilding:
            return self.end_stretch(window, "fetch", perf_counter() - epoch.start_seconds)
        self.pauses.interrupt()
        return True

    def primary_batch(self, window: Window, epoch: Epoch, iterator: object) -> Any:
        source = epoch.source
        if epoch is not self.epoch:
            self._cross_boundary(window, epoch, iterator)
        elif not epoch.finished:
            self.boundary.previous_gap = perf_counter() - self.boundary.delivered_at
        if overdue := epoch.overdue():
            began = perf_counter()
            self._fetcher.discard(epoch, iterator, overdue)
            self.boundary.stopped_at = perf_counter()
            window.excluded += perf_counter() - began
        if epoch.length and self.shortest_epoch and epoch.length > self.shortest_epoch:
            epoch.length, epoch.shifted = self.shortest_epoch, True
        if epoch.delivered == epoch.length:
            devices.synchronize()
        entered = perf_counter()
        try:
            batch, rows = self._next_batch(window, epoch, iterator)
        except (StopIteration, NoBatch):
            epoch.finished = True
            self.boundary.note_stop(entered, perf_counter())
            window.excluded += self.boundary.stop_seconds
            raise
        except Exception:  # Such as a queue's `Empty`, after which the loop asks again.
            window.wait += perf_counter() - entered
            raise
        window.count(source.batch_size() or rows)
        self.counter.note_fetch()
        if epoch.shifted and epoch.delivered == epoch.length and source.workers():
            self._run_out(window, epoch, iterator)
        return batch

    def companion_batch(self, window: Window, epoch: Epoch, iterator: object) -> Any:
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

    def _run_out(self, window: Window, epoch: Epoch, iterator: object) -> None:
        """After a replay the workers are still busy at the epoch's end, and stopping them would seem to take long."""
        devices.synchronize()
        began = perf_counter()
        self._fetcher.run_out(epoch, iterator)
        window.excluded += perf_counter() - began

    def _next_batch(self, window: Window, epoch: Epoch, iterator: object) -> tuple[Any, int | None]:
        source, entered = epoch.source, perf_counter()
        if epoch.shifted and not epoch.has_run_out and epoch.length is not None and epoch.delivered >= epoch.length:
            raise StopIteration  # Schedulers and progress bars count on the epoch's own length.
        replays = window.stage == "cached_batch" and source.ring.kept and epoch.delivered != epoch.length
        if replays and epoch.may_replay(iterator):
            batch, rows = source.ring.replay()
            epoch.note_replay(iterator)
            epoch.shifted = True
            if not devices.asynchronous():  # Otherwise the copy overlaps the device's work.
                window.excluded += perf_counter() - entered
        else:
            batch = self._fetcher.fetch(epoch, iterator)
            waited = perf_counter() - entered
            spans.note_fetch(waited, None)
            if source is self._selection.primary:
                self.restart.book_wait(window, waited)
            else:
                window.wait += waited
            if replays:
                window.excluded += waited
                window.wait = max(window.wait - waited, 0.0)
            rows, is_new = (None, False) if batch is None else source.ring.offer(batch)
            window.new_shapes += is_new
        epoch.delivered += 1
        self._selection.note_fetch(source)
        return batch, rows

    def _cross_boundary(self, window: Window, epoch: Epoch, iterator: object) -> None:
        previous, self.epoch, source = self.epoch, epoch, epoch.source
        assert previous
        if epoch.delivered:  # The script took a look through a second iterator, and is back.
            return
        if not (previous.finished and previous.shifted):
            source.length_seen = previous.delivered
        if self.restart.batches_left:
            self.restart.finish(window)
        if not source.rebuilding:  # Otherwise all that lies between two such epochs is part of the step.
            between = max(self.boundary.seconds_until(epoch.began) - self._dropping, 0.0)
            window.epoch_end.append(between)
            window.excluded += between
            if stacks := self.pauses.off_call_path(epoch.began):
                link.send("profile", epoch_end_stacks=stacks)
        window.excluded += epoch.start_seconds
        epoch.announce_workers(iterator)
        stop_seconds = self.boundary.take_stop_seconds()
        if window.stage == "full_step":
            self.restart.begin(stop_seconds + epoch.start_seconds, source.workers(), epoch.length)
        elif source.workers() and not (source.rebuilding and previous.delivered == 1):
            began = perf_counter()
            link.ask("hold")
            window.excluded += perf_counter() - began
