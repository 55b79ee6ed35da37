"""Traces a step of each loop that trains, and looks for the source of its batches where no loader has shown up."""

from __future__ import annotations

import sys
from time import perf_counter
from typing import Callable

from .. import link, messages, ranks
from ..loaders import queues
from ..loaders.custom_loader import LoaderHook
from ..loaders.selection import Selection
from ..loaders.source import InlineSource
from ..step import call_path
from . import finding, schedules
from .counter import StepCounter
from .pauses import Pauses
from .tracing import Trace

# The first step is often unlike the others: it evaluates, saves or compiles.
_UPDATES_BEFORE_TRACE = 2
# In updates and in seconds. Steps on dummy data are over before this, and a loader that feeds the loop has been asked.
_PATIENCE = (8, 4.0)
_PATIENCE_OF_RANKS = 32


class Search:
    def __init__(self, selection: Selection, counter: StepCounter, pauses: Pauses) -> None:
        self._selection, self._counter, self._pauses = selection, counter, pauses
        #: What `--loader` named, and whether it was stallcheck that gave it.
        self.named: str | None = None
        self.named_by_user = False
        self.scheduled_work: list[messages.ScheduledWork] = []
        self.model_has_no_modules = False
        self._trace: Trace | None = None
        self._traced_from: tuple[int, schedules.Counters] = (0, {})
        self._trace_at: int | None = _UPDATES_BEFORE_TRACE
        self._has_retraced = False
        self._updates = 0
        self._unfed_since = (0, 0.0)
        self._found: finding.Found | None = None
        self._has_hooked = False
        self._batch_shape: tuple[int, ...] = ()

    def trace_again(self) -> None:
        """The loop has changed."""
        if self._trace_at is None and self._trace is None:
            self._trace_at = self._updates + 1

    def after_steps(self, was_fed: bool, is_fetching: Callable[[], bool]) -> InlineSource | None:
        """Called at each update that completes a step. Returns a stand-in once it is clear that there is no loader."""
        self._updates += 1
        if was_fed or self._updates == 1:
            self._unfed_since = (self._updates, perf_counter())
        if self._trace:
            self._end_trace(self._trace, was_fed, is_fetching)
        elif self._trace_at is not None and self._updates >= self._trace_at:
            self._begin_trace()
        if was_fed or self._trace or self._trace_at or isinstance(self._selection.primary, InlineSource):
            return None
        if self._may_yet_be_fed() or (not self._selection.primary and ranks.is_fed_by_another()):
            return None
        if self.named_by_user and not self._selection.seen:
            link.fail("usage", f"--loader {self.named}: the script trains without calling it. Run without --loader.")
        found = self._found
        generator = found.option() if found and found.is_generator and not self.named else None
        return InlineSource(generator, self._batch_shape)

    def _may_yet_be_fed(self) -> bool:
        if not (self._has_hooked or self.named or self._selection.loader_exists):
            return False
        updates, since = self._unfed_since
        if ranks.are_several():  # They must all give up at the same step, and their clocks differ.
            return self._updates - updates < _PATIENCE_OF_RANKS
        return self._updates - updates < _PATIENCE[0] or perf_counter() - since < _PATIENCE[1]

    def _begin_trace(self) -> None:
        self._traced_from = (self._counter.steps, schedules.counters(call_path.inwards(sys._getframe())))
        trace, self._trace_at = Trace(), None
        self._trace = trace if trace.begin() else None

    def _end_trace(self, trace: Trace, was_fed: bool, is_fetching: Callable[[], bool]) -> None:
        trace.end()
        # An evaluation that fell into this step would pass for a part of every step. Ranks with no loader keep in step.
        if trace.calls_without_gradients > 1 and not self._has_retraced and (was_fed or not ranks.are_several()):
            self._has_retraced = True
            self._begin_trace()
            return
        self.model_has_no_modules = trace.has_no_modules
        self._trace, self._pauses.call_path, self._batch_shape = None, trace.call_path, trace.batch_shape
        (began, before), now = self._traced_from, self._counter.steps
        after = schedules.counters(call_path.inwards(sys._getframe()))
        self.scheduled_work = schedules.scheduled_work(before, after, now - began, now)
        if not (was_fed or self._has_hooked or self._selection.primary or ranks.is_fed_by_another()):
            self._found = finding.source_of_batches(trace, now - began)
            if self._found and not self._found.is_generator:
                self._hook(self._found, is_fetching)

    def _hook(self, found: finding.Found, is_fetching: Callable[[], bool]) -> None:
        feed = None if found.queue_size is None else queues.Feed(found.queue_size)
        if self.named and not feed:
            return
        is_get = queues.is_get(found.code)
        hook = LoaderHook("Queue.get", None, feed) if is_get else LoaderHook(found.name, found.place(), feed)
        if feed:
            feed.install(is_fetching, hook.wrap if is_get else None)
        self._has_hooked = is_get or hook.divert(found.code)
        self._unfed_since = (self._updates, perf_counter())
