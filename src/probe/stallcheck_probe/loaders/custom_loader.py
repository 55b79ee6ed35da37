"""Puts a hand-written loader under the conductor: a function that returns batches, or one that returns an iterator."""

from __future__ import annotations

import collections
import functools
import gc
import os
import types
import weakref
from collections.abc import Iterator
from time import perf_counter
from types import CodeType
from typing import Any, Callable

from .. import batches, diverting, frames, messages
from ..hooks import Around
from ..process import process
from . import queues
from .source import Epoch, NoBatch, Source

# Calls that replaying has skipped. Their arguments name samples that nothing has read yet.
_CALLS_KEPT = 128
# In steps or in the longest wait so far, and in seconds: after this a queue has run dry.
_PATIENCE = (5, 1.0)


class _Call(Epoch):
    """A function that returns a batch. Its `iterator` is the call itself."""

    ends_by_stopping = False

    def __init__(self, source: Source, began: float) -> None:
        super().__init__(source, began, 0.0, None)
        self._skipped: collections.deque[Any] = collections.deque(maxlen=_CALLS_KEPT)
        self._sizes: tuple[int, ...] = ()

    def fetch(self, iterator: Any) -> Any:
        self._sizes = self._sizes or _sizes(iterator)
        return iterator()

    def may_replay(self, iterator: object) -> bool:
        # A shorter list of files, at an epoch's end, goes with a shorter list of labels that the loop has itself.
        rows = self.source.ring.kept[0][2]
        return rows not in self._sizes or rows in _sizes(iterator)

    def note_replay(self, iterator: object) -> None:
        self._skipped.append(iterator)

    def to_drain(self, iterator: object) -> Any:
        self._skipped.rotate(-1)
        return self._skipped[-1] if self._skipped else iterator

    def again(self, iterator: Any) -> Any:
        return iterator


def _sizes(call: Any) -> tuple[int, ...]:
    given = (*call.args, *call.keywords.values())
    sized = (each for each in given if isinstance(each, (list, tuple, range)) or batches.is_array(each))
    return tuple(sum(batches.shape_of(each)[:1]) if batches.is_array(each) else len(each) for each in sized)


class _Stream(Epoch):
    """A function that returns an iterator of batches."""

    start: Callable[[], Any]

    def again(self, iterator: Any) -> Any:
        return iter(self.start())


class QueueSource(Source):
    """Batches that other threads or processes make, perhaps with a DataLoader, and put on a queue."""

    works_elsewhere = True

    def __init__(self, name: str, place: messages.Place | None, feed: queues.Feed, upstream: Source | None) -> None:
        super().__init__(name, place)
        self.feed, self.upstream = feed, upstream

    def queue_depth(self) -> int:
        # Each producer holds one more while it waits for room. Processes cannot be counted.
        held = self.feed.threads or self.feed.size
        return self.feed.size + held + (self.upstream.queue_depth() if self.upstream else 0)

    def nominal_length(self) -> int | None:
        return self.upstream.nominal_length() if self.upstream else None

    def facts(self) -> messages.LoaderFacts:
        own = self.upstream.facts() if self.upstream else super().facts()
        return {**own, "tunable": False, "queue": {"threads": self.feed.threads}}

    def report_work(self) -> list[messages.Stack]:
        return self.feed.report()

    def profile(self, wanted: bool) -> None:
        self.feed.profile(wanted)


class _Taking(_Call):
    """Calls that take from one queue. The loop may count its batches, so no more are dropped than were replayed."""

    source: QueueSource

    def __init__(self, source: Source, began: float, owner: object) -> None:
        super().__init__(source, began)
        # The queue, or the object around it. Holding it would keep its threads from ending.
        self.owner: Callable[[], object] = (lambda: None) if owner is None else weakref.ref(owner)
        self._owed = 0
        self._longest_wait = 0.0
        # The end of the epoch, where it was met while dropping batches.
        self._held: list[NoBatch | StopIteration] = []

    def fetch(self, iterator: Any) -> Any:
        if self._held:
            raise self._held.pop()
        began = perf_counter()
        result = iterator()
        self._longest_wait = max(self._longest_wait, perf_counter() - began)
        if not batches.arrays_in(result):
            raise NoBatch(result)
        return result

    def may_replay(self, iterator: object) -> bool:
        return not self._held

    def note_replay(self, iterator: object) -> None:
        self._owed += 1
        queues.count_as_taken(self.owner(), 1)

    def discard(self, fetch: Callable[[], object], count: int) -> None:
        with self.draining():
            try:
                for _ in range(0 if self._held else min(count, self._owed)):
                    fetch()
                    self._owed -= 1
                    queues.count_as_taken(self.owner(), -1)
            except (NoBatch, StopIteration) as end:
                self._held, self._owed = [end], 0

    def overdue(self) -> int:
        length = self.source.nominal_length()
        return self._owed if length and length <= self.delivered <= length + 1 else 0

    def to_drain(self, iterator: object) -> Any:
        return iterator

    def again(self, iterator: Any) -> Any:
        return None

    def draining(self) -> Any:
        usual = max(self._longest_wait, (perf_counter() - self.began) / max(self.delivered, 1))
        return self.source.feed.waiting_at_most(max(_PATIENCE[0] * usual, _PATIENCE[1]))


class LoaderHook:
    """`feed` is for a function that takes its batches from a queue."""

    def __init__(
        self, name: str, place: messages.Place | None, feed: queues.Feed | None = None, named: bool = False
    ) -> None:
        self._name, self._place, self._feed, self._named = name, place, feed, named
        self._streams, self._pid = False, os.getpid()
        # Training and validation may share the function, but call it from different lines.
        self._sources: dict[int, Source] = {}
        self._calls: dict[Source, _Call] = {}

    def wrap(self, function: Around) -> Around:
        code = getattr(function, "__code__", None)
        is_generator = bool(code and code.co_flags & frames.GENERATOR_FLAG)
        self._streams = is_generator or getattr(function, "__name__", "") == "__iter__"

        @functools.wraps(function)
        def loader(*arguments: object, **keywords: object) -> Any:
            current = process.conductor
            is_the_loops = self._named or (current.is_training_thread() and os.getpid() == self._pid)
            if current.busy() or not is_the_loops:
                return function(*arguments, **keywords)
            call, began = functools.partial(function, *arguments, **keywords), perf_counter()
            source = self._source()
            if self._streams:
                return self._stream(source, call, call(), began)
            result = current.fetch(self._epoch(source, arguments, began), call, self._named)
            if hasattr(type(result), "__next__"):
                self._streams = True
                return self._stream(source, call, result, began)
            return result

        return loader

    def divert(self, code: CodeType) -> bool:
        functions = [each for each in gc.get_referrers(code) if isinstance(each, types.FunctionType)]
        for function in functions:
            diverting.divert(function, self.wrap)
        return bool(functions)

    def _source(self) -> Source:
        way = frames.way_here()
        if way not in self._sources:
            place = self._place or frames.own_caller()
            upstream = process.conductor.selection.in_background
            made = QueueSource(self._name, place, self._feed, upstream) if self._feed else Source(self._name, place)
            self._sources[way] = made
        return self._sources[way]

    def _epoch(self, source: Source, arguments: tuple[Any, ...], began: float) -> _Call:
        epoch = self._calls.get(source)
        # A new queue, or a new object around one, is a new epoch.
        owner = arguments[0] if arguments and hasattr(type(arguments[0]), "__weakref__") else None
        if epoch is None or epoch.finished or (isinstance(epoch, _Taking) and epoch.owner() is not owner):
            epoch = self._calls[source] = _Taking(source, began, owner) if self._feed else _Call(source, began)
        return epoch

    def _stream(self, source: Source, start: Callable[[], Any], iterator: object, began: float) -> Iterator[Any]:
        epoch = _Stream(source, began, perf_counter() - began, None)
        epoch.start = start

        def each_batch() -> Iterator[Any]:
            while True:
                try:
                    batch = process.conductor.fetch(epoch, iterator, self._named)
                except StopIteration:
                    return
                yield batch

        return each_batch()
