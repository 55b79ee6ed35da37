"""Stands between the training loop and its loaders: every fetch, backward pass and update comes here first."""

from __future__ import annotations

import sys
import threading
from time import perf_counter
from typing import Any

from . import describe, ending, guard, link, pytorch
from .changes.trial import Trial
from .loaders import discovery
from .loaders.fetcher import Fetcher
from .loaders.selection import PATIENCE_WITHOUT_MODEL, STEPS_TO_TAKE_OVER, Selection
from .loaders.source import Epoch, InlineSource, NoBatch, Source
from .loop.clock import StepClock
from .loop.search import Search
from .loop.window import Window
from .orders import Orders
from .process import process

# Seconds. A model that runs for longer with no optimizer and no loader is doing inference.
_PATIENCE_WITH_MODEL = 2.0
# With an optimizer, it is more likely an evaluation or a rollout, and the training comes next.
_PATIENCE_WITH_OPTIMIZER = 100.0


class Conductor:
    """All timing is done on the training thread: the one that updates the model, and until then the main one."""

    def __init__(self) -> None:
        self.selection = Selection()
        self._trial = Trial()
        self._fetcher = Fetcher(self.selection, self._recover)
        self._clock = StepClock(self.selection, self._fetcher)
        self.search = Search(self.selection, self._clock.counter, self._clock.pauses)
        self._orders = Orders(self.selection, self._fetcher, self._clock, self._trial, self.search)
        self._window: Window | None = None
        self._inside = threading.local()
        self._thread_id = threading.main_thread().ident
        self._updates_elsewhere = 0
        self._model_idle_since: float | None = None
        self._model_hook: Any = None
        process.on_idle_model = self._watch_idle_model

    def busy(self) -> bool:
        """Whether this thread is inside a fetch, where a further loader is part of the first."""
        return getattr(self._inside, "fetch", False)

    def is_training_thread(self) -> bool:
        return threading.get_ident() == self._thread_id

    def is_profiling(self) -> bool:
        return self._orders.profile is not None

    def on_backward(self, site: object) -> None:
        """`site` stands for the line that called it."""
        if self.busy():
            return
        self._clock.counter.note_pass(site)
        if not self.selection.optimizer_exists:  # The script updates its weights by hand.
            self.on_update(None)

    def on_update(self, optimizer: pytorch.Optimizer, trains: bool = True) -> None:
        """A step, or several accumulated ones, is complete. `optimizer` is PyTorch's, or None."""
        if self.busy() or not self._follows_this_thread():
            return
        try:
            if trains and not process.trains:
                process.trains = True
                if self._model_hook:
                    self._model_hook.remove()
            if optimizer is not None:
                describe.note_optimizer(optimizer)
            self._note_update(optimizer)
        except Exception as error:
            if ending.from_signal(error):
                raise
            link.fail_in_probe(error)

    def on_loader_stopped(self, epoch: Epoch, seconds: float) -> None:
        if self._window and self.is_training_thread():
            self._clock.note_loader_stopped(self._window, epoch, seconds)

    def fetch(self, epoch: Epoch, iterator: Any, named: bool = False) -> Any:
        """What the script gets in place of `next(iterator)`."""
        in_background = not (self.is_training_thread() or self._adopts_thread(epoch.source, named))
        self._inside.fetch = True
        process.fetches += 1
        try:
            if in_background:
                return self._fetch_in_background(epoch, iterator)
            return self._fetch(epoch, iterator, named)
        except NoBatch as end:
            epoch.finished = True
            return end.sign
        finally:
            self._inside.fetch = False

    def _fetch(self, epoch: Epoch, iterator: object, named: bool) -> Any:
        process.is_fetching = True
        try:
            if not epoch.delivered:
                epoch.evaluates = epoch.source.fetched_with_gradients and not _gradients_are_on()
            if self._window and epoch.source is self.selection.primary and not epoch.evaluates:
                return self._fetch_primary(self._window, epoch, iterator)
            if self._window and epoch.source in self.selection.companions and not epoch.evaluates:
                return self._clock.companion_batch(self._window, epoch, iterator)
            return self._observe(epoch, iterator, named)
        except Exception as error:
            theirs = error is self._fetcher.script_error or isinstance(error, (StopIteration, NoBatch))
            if not theirs and not ending.from_signal(error):
                link.fail_in_probe(error)
            raise
        finally:
            self._fetcher.script_error = None
            process.is_fetching = False

    def _fetch_in_background(self, epoch: Epoch, iterator: object) -> Any:
        """It is no wait of the loop's. What it costs is measured where its batches are put on a queue."""
        if not self._window:
            self.selection.in_background = epoch.source
        return epoch.fetch(iterator)

    def _observe(self, epoch: Epoch, iterator: object, named: bool) -> Any:
        """A fetch from a loader that is not known to feed the training."""
        discovery.start()
        source, entered = epoch.source, perf_counter()
        # One hand-written function often serves every split, so only a dataset tells which is read.
        if self.selection.primary and source.dataset() is not None:
            is_same = source.dataset() is self.selection.primary.dataset()
            self._clock.pauses.reads = {"name": source.name, "place": source.place, "is_training_set": is_same}
        if epoch.evaluates:
            epoch.delivered += 1
            return self._fetcher.pass_on(epoch, iterator)
        batch = self._fetcher.fetch(epoch, iterator)
        if not epoch.delivered:
            source.first_batch_seconds = epoch.start_seconds + perf_counter() - entered
        epoch.delivered += 1
        # Where gradients are accumulated over a whole epoch, validation comes before every update too.
        source.scores |= self.selection.fetched_last(source) and _gradients_are_off()
        self.selection.note_fetch(source)
        replaces = self.selection.primary is not None
        if batch is not None and not self._orders.early_end and self.selection.takes(source, named):
            source.ring.offer(batch)
            source.fetched_with_gradients = self.selection.primary_trains and _gradients_are_on()
            epoch.announce_workers(iterator)
            if replaces:
                self.search.trace_again()
            self._begin(epoch, iterator)
            self._clock.pauses.resume("fetch")
        return batch

    def _begin(self, epoch: Epoch, iterator: object) -> None:
        guard.note_model()
        ending.watch()
        process.loader_selected_at = perf_counter()
        self._clock.epoch = epoch
        self._clock.counter.follow_new_source()
        if not isinstance(epoch.source, InlineSource):
            self._clock.counter.note_fetch()
        self._clock.pauses.interrupt()
        self._window = self._orders.first_window(epoch, iterator)

    def _fetch_primary(self, window: Window, epoch: Epoch, iterator: object) -> Any:
        clock, orders = self._clock, self._orders
        if orders.early_end:
            orders.early_end.on_fetch(epoch)
        was_elsewhere = clock.arrive(window, epoch)
        if orders.profile:
            orders.profile.end_stretch(was_a_step=not was_elsewhere)
        try:
            batch = clock.primary_batch(window, epoch, iterator)
            if orders.profile:
                orders.profile.on_steps(window.steps if self.selection.primary_trains else window.fetches)
            if clock.closes(window):
                self._window = orders.next_window(window, epoch, iterator)
            clock.boundary.delivered_at = perf_counter()
            return batch
        finally:
            clock.pauses.resume("fetch")

    def _note_update(self, optimizer: pytorch.Optimizer) -> None:
        clock, window, primary = self._clock, self._window, self.selection.primary
        is_inline = isinstance(primary, InlineSource)
        if self._orders.early_end:
            self._orders.early_end.on_update()
        if not clock.counter.updates:
            guard.note_model()
            ending.tell_steps_at_exit(lambda: clock.counter.steps)
        if window:
            paused = clock.end_stretch(window, "update", perf_counter())
            if self._orders.profile:
                self._orders.profile.end_stretch(was_a_step=not paused)
        was_fed = self.selection.note_step()
        steps = clock.counter.note_update(optimizer, has_source=primary is not None and not is_inline)
        clock.note_step()
        process.fetches += 1
        if window:
            window.steps += steps
        if steps and (stand_in := self.search.after_steps(was_fed, self.busy)):
            self.selection.do_without(stand_in)
            process.meter.counts_all_reads = True
            self._begin(Epoch(stand_in, perf_counter(), 0.0, None), None)
        elif steps and window and is_inline and clock.epoch:
            rows = clock.epoch.source.batch_size()
            window.samples = rows and rows * window.steps
            if self._orders.profile:
                self._orders.profile.on_steps(window.steps)
            if window.steps >= window.target:
                self._window = self._orders.next_window(window, clock.epoch, None)
        clock.pauses.resume("update")

    def _follows_this_thread(self) -> bool:
        self._updates_elsewhere = 0 if self.is_training_thread() else self._updates_elsewhere + 1
        if not self._window or self._updates_elsewhere > STEPS_TO_TAKE_OVER:
            self._thread_id = threading.get_ident()
        return self.is_training_thread()

    def _adopts_thread(self, source: Source, named: bool) -> bool:
        """A loop that never updates a model may run in any thread, and only its fetches show which."""
        if self._clock.counter.updates or self.selection.optimizer_exists or process.model is not None:
            return False
        if self._window:
            if named and source.name == getattr(self.selection.primary, "name", None):
                link.fail("usage", f"--loader {source.name} runs in several threads; name what the loop itself calls")
            return False
        source.first_fetch_at = source.first_fetch_at or perf_counter()
        if named or perf_counter() > source.first_fetch_at + PATIENCE_WITHOUT_MODEL:
            self._thread_id = threading.get_ident()
        return self.is_training_thread()

    def _watch_idle_model(self, model: pytorch.Module) -> None:
        """Where nothing trains and no loader shows up, each call of the model is a step."""
        now = perf_counter()
        self._model_idle_since = self._model_idle_since or now
        patience = _PATIENCE_WITH_OPTIMIZER if self.selection.optimizer_exists else _PATIENCE_WITH_MODEL
        if not self._model_hook and now >= self._model_idle_since + patience:
            self._model_hook = model.register_forward_hook(lambda *_: self.on_update(None, trains=False))

    def _recover(self, epoch: Epoch, iterator: object, error: Exception) -> bool:
        """An error during a trial is the trial's, and the script's own settings get another go."""
        if not self._trial.active:
            return False
        self._trial.abandon(epoch, iterator, error)
        return True


def _gradients_are_off() -> bool:
    return "torch" in sys.modules and not _gradients_are_on()


def _gradients_are_on() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.is_grad_enabled())
