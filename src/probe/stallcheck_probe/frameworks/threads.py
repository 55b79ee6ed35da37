"""Meters batches that are made in other threads of the training process."""

from __future__ import annotations

import collections
import contextlib
import os
import sys
import threading
from time import perf_counter, thread_time
from typing import Any, Callable

from .. import link, messages
from ..hooks import Around
from ..loaders import work
from ..loaders.inspection import Inspector
from ..process import process
from ..stacks import Sampler

_SAMPLE_EVERY = 0.004
# Seconds. CPU clocks tick only every 16 ms on Windows.
_TRIAL = 0.25


class ThreadMeter:
    """The training thread reports for them: one that wrote to the supervisor would wait for the next order."""

    def __init__(self) -> None:
        self._made: collections.deque[tuple[int, dict[work.Amount, float]]] = collections.deque(maxlen=100_000)
        self._profiling = False
        self._sampler: Sampler | None = None
        self._inspects = threading.Lock()
        self._inspection: messages.Inspection | None = None
        # TensorFlow may go on with one generator in another thread.
        self._sampling = threading.Lock()

    def measure(self, worker: int, fetch: Around, *arguments: object) -> Any:
        if self._profiling and self._inspects.acquire(blocking=False):
            inspector = Inspector()
            batch = inspector.run(fetch, *arguments)
            with contextlib.suppress(Exception):  # A batch may hold objects that raise at a mere look.
                self._inspection = inspector.findings(batch, in_worker=False)
            return batch
        sampler = self._sampler if self._sampler and self._sampling.acquire(blocking=False) else None
        process.meter.counts_all_reads = True
        queued, began, cpu = work.run_queue_of(), perf_counter(), thread_time()
        try:
            if sampler:
                sampler.thread_id, sampler.active = threading.get_ident(), True
            batch = fetch(*arguments)
        finally:
            if sampler:
                sampler.active = False
                self._sampling.release()
        spent: dict[work.Amount, float] = {"seconds": perf_counter() - began, "cpu": thread_time() - cpu}
        if queued is not None:
            spent["run_queue"] = (work.run_queue_of() or queued) - queued
        self.add(worker, spent)
        return batch

    def add(self, worker: int, spent: dict[work.Amount, float]) -> None:
        """One batch, with the fields of `LoaderWork`."""
        self._made.append((worker, spent))

    def profile(self, wanted: bool) -> None:
        if self._sampler:
            self._sampler.stop()
        self._profiling = wanted
        self._sampler = Sampler(_SAMPLE_EVERY, root=ThreadMeter.measure.__code__) if wanted else None

    def report(self) -> list[messages.Stack]:
        """Sends what was made since the last call, and returns its stacks."""
        totals: dict[int, collections.Counter[work.Amount]] = collections.defaultdict(collections.Counter)
        for worker, spent in (self._made.popleft() for _ in range(len(self._made))):
            totals[worker].update(spent, batches=1)
        for worker, sums in totals.items():
            process.meter.send(worker, sums, cores=[])
        if self._inspection:
            link.send("profile", inspection=self._inspection)
            self._inspection = None
        return self._sampler.take() if self._sampler else []


def share_without_gil(fetch: Callable[[], object]) -> float | None:
    """The share of a fetch's CPU time that runs beside another Python thread. None if it hardly uses the CPU."""
    done, spun = threading.Event(), [0.0]

    def spin() -> None:
        while not done.is_set():
            pass
        spun[0] = thread_time()

    began, cpu = perf_counter(), thread_time()
    fetch()
    is_mostly_waiting = thread_time() - cpu < 0.2 * (perf_counter() - began)
    if is_mostly_waiting or (os.cpu_count() or 1) < 2:
        return None
    interval, spinner = sys.getswitchinterval(), threading.Thread(target=spin, daemon=True)
    sys.setswitchinterval(5e-4)
    began, cpu = perf_counter(), thread_time()
    spinner.start()
    try:
        while perf_counter() < began + _TRIAL:
            fetch()
        cpu = thread_time() - cpu
    finally:
        done.set()
        spinner.join()
        sys.setswitchinterval(interval)
    return min(max((cpu + spun[0] - (perf_counter() - began)) / cpu, 0.0), 1.0) if cpu else None
