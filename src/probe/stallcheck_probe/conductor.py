"""Stands between the training loop and its loaders, and carries out the supervisor's orders."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from time import perf_counter
from typing import Any

from . import describe, devices, discovery, ending, guard, heartbeat, link, ranks, step_profile, work
from .boundary import Boundary
from .selection import Selection
from .source import Epoch, Source
from .window import Restart, Window

# A window waits this many batches for an optimizer step to close on.
MAX_ACCUMULATION = 512


class Conductor:
    def __init__(self) -> None:
        self.selection = Selection()
        self.boundary = Boundary()
        self.restart = Restart()
        self.window: Window | None = None
        self.epoch: Epoch | None = None
        self.feeds: dict[Source, tuple[Epoch, Any]] = {}
        self.stepped = False
        self.facts_sent: dict[str, Any] = {}
        self.profile: step_profile.StepProfile | None = None
        self.discard_from_companions: dict[Source, int] = {}
        self.profiling_loader = False
        # Of all ranks. One that ran out early would wait for the others, and they for its window to close.
        self.shortest_epoch: int | None = None
        self.on_trial = False
        self.trial_error: str | None = None
        self.script_error: BaseException | None = None
        self.inside = threading.local()

    def busy(self) -> bool:
        """Whether this thread is inside a fetch, where a further loader is part of the first."""
        return getattr(self.inside, "fetch", False)

    def on_optimizer_step(self, optimizer: Any) -> None:
        if not discovery.optimizer_steps:
            guard.seal()
        discovery.optimizer_steps += 1
        describe.note_optimizer(optimizer)
        self.selection.note_step()
        self.stepped = True
        epoch = self.epoch
        if epoch and (epoch.finished or epoch.delivered == epoch.length):
            devices.synchronize()  # Or the last steps' queued work would count as time between epochs.
        self.boundary.stepped_at = perf_counter()

    def fetch(self, epoch: Epoch, iterator: Any, named: bool = False) -> Any:
        """What the script gets in place of `next(iterator)`."""
        self.inside.fetch = True
        discovery.fetching = True
        heartbeat.fetches += 1
        try:
            source = epoch.source
            if source is self.selection.primary:
                return self._fetch_primary(epoch, iterator)
            if source in self.selection.companions:
                return self._fetch_companion(epoch, iterator)
            return self._observe(epoch, iterator, named)
        except Exception as error:
            if (
                error is not self.script_error
                and not isinstance(error, StopIteration)
                and not ending.from_signal(error)
            ):
                link.fail_in_probe(error)
            raise
        finally:
            self.script_error = None
            self.inside.fetch = False
            discovery.fetching = False

    def _real(self, epoch: Epoch, iterator: Any) -> Any:
        metered = not epoch.source.workers() and self.selection.includes(epoch.source)
        try:
            return work.meter.measure(epoch.fetch, iterator) if metered else epoch.fetch(iterator)
        except StopIteration:
            raise
        except Exception as error:
            if self.on_trial:
                self._abandon_trial(epoch, iterator, error)
                return self._real(epoch, iterator)
            self.script_error = error
            raise

    def _observe(self, epoch: Epoch, iterator: Any, named: bool) -> Any:
        discovery.start()
        source, entered = epoch.source, perf_counter()
        batch = self._real(epoch, iterator)
        if not epoch.delivered:
            source.first_batch_seconds = epoch.start_seconds + perf_counter() - entered
        epoch.delivered += 1
        self.selection.note_fetch(source)
        discovery.note_fetch()
        if batch is not None and self.selection.takes(source, named):
            guard.seal()
            ending.watch()
            discovery.note_selected()
            source.ring.offer(batch)
            self.epoch = epoch
            self._announce_workers(epoch, iterator)
            devices.synchronize()
            first = source.first_batch_seconds
            rank, self.shortest_epoch = ranks.meet(epoch.length, patience=10 + 3 * first)
            self.facts_sent = describe.facts(self.selection, epoch)
            heartbeat.start()
            order = link.ask("ready", facts=self.facts_sent, first_batch_seconds=first, rank=rank)
            self._obey(order, epoch, iterator, perf_counter())
        return batch

    def _fetch_primary(self, epoch: Epoch, iterator: Any) -> Any:
        window, source = self.window, epoch.source
        assert window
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
        if self.profile:
            self.profile.on_batch(window.batches)
        at_step = self.stepped or not self.selection.primary_trains
        self.stepped = False
        if window.batches >= window.target + (0 if at_step else MAX_ACCUMULATION):
            self._edge(window, epoch, iterator)
        self.boundary.delivered_at = perf_counter()
        return batch

    def _run_out(self, window: Window, epoch: Epoch, iterator: Any) -> None:
        """After a replay the workers are still busy at the epoch's end, and stopping them would seem to take long."""
        devices.synchronize()
        began = perf_counter()
        try:
            epoch.has_run_out = epoch.run_out(iterator)
        except Exception as error:
            self.script_error = error
            raise
        window.excluded += perf_counter() - began

    def _fetch_companion(self, epoch: Epoch, iterator: Any) -> Any:
        window, source = self.window, epoch.source
        assert window
        if source not in self.feeds or self.feeds[source][0] is not epoch:
            self._announce_workers(epoch, iterator)
            # Starting its workers is not part of the step with free data.
            window.excluded += epoch.start_seconds if window.stage == "cached_batch" and not epoch.delivered else 0
        self.feeds[source] = (epoch, iterator)
        began = perf_counter()
        self._discard(epoch, iterator, self.discard_from_companions.pop(source, 0))
        window.excluded += perf_counter() - began
        return self._next_batch(window, epoch, iterator)[0]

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
            batch = self._real(epoch, iterator)
            waited = perf_counter() - entered
            if source is self.selection.primary:
                self.restart.book_wait(window, waited)
            else:
                window.wait += waited
            rows, is_new = (None, False) if batch is None else source.ring.offer(batch)
            window.new_shapes += is_new
        epoch.delivered += 1
        self.selection.note_fetch(source)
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
        self._announce_workers(epoch, iterator)
        stop_seconds = self.boundary.take_stop_seconds()
        if window.stage == "full_step":
            self.restart.begin(stop_seconds + epoch.start_seconds, source.workers(), epoch.length)
        elif source.workers():
            began = perf_counter()
            link.ask("hold")
            window.excluded += perf_counter() - began

    def _edge(self, window: Window, epoch: Epoch, iterator: Any) -> None:
        devices.synchronize()
        ended = perf_counter()
        if self.profile:
            self.profile.finish()
            self.profile = None
        self._obey(self._report(window, epoch, ended), epoch, iterator, ended)

    def _report(self, window: Window, epoch: Epoch, ended: float) -> dict[str, Any]:
        work.meter.flush()
        if self.trial_error:
            error, self.trial_error = self.trial_error, None
            return link.ask("configured", error=error)
        facts = self.facts_sent if self.on_trial else describe.facts(self.selection, epoch)
        changed, self.facts_sent = facts != self.facts_sent, facts
        return link.ask(
            "window", times={**window.times(ended), "position": epoch.delivered}, facts=facts if changed else None
        )

    def _obey(self, order: dict[str, Any], epoch: Epoch, iterator: Any, edge: float) -> None:
        """Carries out orders until one needs the training loop."""
        while True:
            if order["order"] == "configure":
                order = link.ask("configured", error=self._configure(epoch, iterator, order))
                continue
            if order["order"] in ("publish", "collect"):
                order = link.ask("relayed", **ranks.relay(order))
                continue
            ranks.exchange_gradients(not order["alone"])
            if order["discard"] or order["stage"] != "full_step":
                self.restart.batches_left = 0
            depths = {source: source.queue_depth() for source in self.selection.companions}
            self.discard_from_companions = depths if order["discard"] else {}
            draining = order["stage"] == "loader_only"
            if self.profiling_loader != (draining and order["profile"]):
                self.profiling_loader = not self.profiling_loader
                link.set_flag(work.PROFILE_FLAG, self.profiling_loader)
            if not draining:
                break
            self._discard(epoch, iterator, order["discard"])
            window = Window(order, edge if order["continues"] else perf_counter())
            iterator = self._drain(window, epoch, iterator)
            edge = perf_counter()
            order = self._report(window, epoch, edge)
        self._discard(epoch, iterator, order["discard"])
        if order["profile"]:
            self.profile = step_profile.StepProfile(order["batches"])
        self.window = Window(order, edge if order["continues"] else perf_counter())

    def _discard(self, epoch: Epoch, iterator: Any, count: int) -> None:
        with contextlib.suppress(StopIteration):
            for _ in range(min(count, epoch.source.queue_depth())):
                epoch.shifted = True
                self._real(epoch, iterator)

    def _drain(self, window: Window, epoch: Epoch, iterator: Any) -> Any:
        """Fetches with no model, through epoch ends. Returns the iterator that it has got to."""
        source, just_restarted = epoch.source, False
        while window.batches < window.target:
            entered = perf_counter()
            try:
                batch = self._real(epoch, iterator)
            except StopIteration:
                if just_restarted:  # A stream that cannot rewind.
                    break
                iterator, just_restarted = epoch.again(iterator), True
                self._announce_workers(epoch, iterator)
                self.restart.begin(perf_counter() - entered, source.workers(), epoch.length)
                window.excluded += self.restart.seconds
                continue
            just_restarted = False
            for companion in self.selection.companions:
                self._drain_companion(companion)
            self.restart.book_wait(window, perf_counter() - entered)
            window.count(source.batch_size() or source.ring.rows_of(batch))
        return iterator

    def _drain_companion(self, source: Source) -> None:
        if source in self.feeds:
            epoch, iterator = self.feeds[source]
            try:
                self._real(epoch, iterator)
            except StopIteration:
                self.feeds[source] = (epoch, epoch.again(iterator))
                self._announce_workers(*self.feeds[source])

    def _configure(self, epoch: Epoch, iterator: Any, settings: dict[str, Any]) -> str | None:
        epoch.stop(iterator)
        began = perf_counter()
        epoch.shifted = self.on_trial = True
        epoch.has_run_out = False
        try:
            epoch.configure(iterator, settings)
        except Exception as error:
            self._abandon_trial(epoch, iterator, error)
            message, self.trial_error = self.trial_error, None
            return message
        self._announce_workers(epoch, iterator)
        self.restart.begin(perf_counter() - began, epoch.source.workers(), epoch.length)
        return None

    def _abandon_trial(self, epoch: Epoch, iterator: Any, error: Exception) -> None:
        self.on_trial, self.trial_error = False, ending.last_line(error)
        epoch.stop(iterator)
        epoch.configure(iterator, None)
        self._announce_workers(epoch, iterator)

    @staticmethod
    def _announce_workers(epoch: Epoch, iterator: Any) -> None:
        if pids := epoch.worker_pids(iterator):
            link.send("workers", pids=pids)


current = Conductor()

if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: globals().update(current=Conductor()))
