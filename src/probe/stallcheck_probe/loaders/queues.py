"""Batches that come through a queue: how the loop takes them, and what it costs other threads to make them."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import sys
import threading
import weakref
from collections.abc import Iterator
from time import perf_counter, thread_time
from types import CodeType
from typing import Any, Callable

from .. import hooks, messages
from ..hooks import Around
from ..process import process
from ..stacks import Sampler

_FILES = (queue.__file__, os.path.join("multiprocessing", "queues.py"))
# Stands for the length of a queue that has no limit.
_UNBOUNDED = 32
_SAMPLE_EVERY = 0.004


class RanDry(BaseException):
    """No batch came in time. The script's own handlers must not take it for theirs."""


def is_get(code: CodeType) -> bool:
    return code.co_name == "get" and code.co_filename.endswith(_FILES) and "timeout" in code.co_varnames


def size_of(found: object) -> int:
    size = getattr(found, "maxsize", None) or getattr(found, "_maxsize", 0)
    return int(size) if 0 < size < 1 << 15 else _UNBOUNDED


def count_as_taken(taken_from: Any, count: int) -> None:
    """For `task_done`, which raises if it is called more often than batches were put."""
    if hasattr(taken_from, "unfinished_tasks"):
        with taken_from.mutex:
            taken_from.unfinished_tasks += count


class _Producer:
    """A thread that fills the queue. All that it does between two `put`s goes into a batch."""

    def __init__(self) -> None:
        self.left_at: tuple[float, float] | None = None
        self.seconds = self.cpu = 0.0
        self.sampler: Sampler | None = None

    def arrive(self) -> None:
        if self.sampler:
            self.sampler.active = False
        if self.left_at:
            self.seconds += perf_counter() - self.left_at[0]
            self.cpu += thread_time() - self.left_at[1]

    def leave(self) -> None:
        if self.sampler:
            self.sampler.active = True
        self.left_at = (perf_counter(), thread_time())


class Feed:
    """The queue that feeds the step."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.current: Callable[[], Any] = lambda: None
        self._patience: float | None = None
        self._profiling = False
        self._producers: weakref.WeakKeyDictionary[threading.Thread, _Producer] = weakref.WeakKeyDictionary()
        self._sampler: Sampler | None = None
        self._made: list[tuple[float, float]] = []
        #: The most that have filled it at one time.
        self.threads = 0

    @contextlib.contextmanager
    def waiting_at_most(self, seconds: float) -> Iterator[None]:
        """For fetches that the loop has not asked for, and that no producer may be left to answer."""
        self._patience = seconds
        try:
            with contextlib.suppress(RanDry):
                yield
        finally:
            self._patience = None

    def install(self, is_fetching: Callable[[], bool], hook: Callable[..., Around] | None) -> None:
        """`hook` wraps `get`, where the loop calls that itself."""
        kinds: list[Any] = [queue.Queue, getattr(sys.modules.get("multiprocessing.queues"), "Queue", None)]
        for kind in filter(None, kinds):
            get = self._watched_get(kind.get, is_fetching)
            kind.get = hook(get) if hook else get
        hooks.around(queue.Queue, "put", self._timed_put)
        process.meter.counts_all_reads = True

    def _watched_get(self, real_get: Around, is_fetching: Callable[[], bool]) -> Around:
        @functools.wraps(real_get)
        def get(taken_from: object, block: bool = True, timeout: float | None = None) -> Any:
            if not is_fetching():
                return real_get(taken_from, block, timeout)
            self.current = weakref.ref(taken_from)
            if self._patience is None:
                return real_get(taken_from, block, timeout)
            try:
                return real_get(taken_from, True, self._patience)
            except queue.Empty:
                raise RanDry from None

        return get

    def _timed_put(self, real_put: Around, filled: object, /, *arguments: object, **keywords: object) -> None:
        if filled is not self.current():
            real_put(filled, *arguments, **keywords)
            return
        producer = self._producers.setdefault(threading.current_thread(), _Producer())
        producer.arrive()
        if self._profiling and not self._sampler:
            self._sampler = producer.sampler = Sampler(_SAMPLE_EVERY)
        try:
            real_put(filled, *arguments, **keywords)
            if producer.left_at:
                self._made.append((producer.seconds, producer.cpu))
            producer.seconds = producer.cpu = 0.0
        finally:
            producer.leave()

    def report(self) -> list[messages.Stack]:
        """Books the batches made since the last call, and returns their stacks.

        The training thread calls it, since a producer that wrote to the supervisor would wait for the next order.
        """
        made, self._made = self._made, []
        self.threads = max(self.threads, sum(thread.is_alive() for thread in list(self._producers)))
        if made:
            process.meter.add(len(made), seconds=sum(each[0] for each in made), cpu=sum(each[1] for each in made))
        return self._sampler.take() if self._sampler else []

    def profile(self, wanted: bool) -> None:
        self._profiling = wanted
        if self._sampler and not wanted:
            self._sampler.stop()
            self._sampler = None
