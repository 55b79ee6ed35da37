"""Times the training process's own part in a DataLoader: `Dispatch` in `src/recording/timing.rs`.

It draws the indices from the sampler, takes the batches off the workers' queue, and pins them.
"""

from __future__ import annotations

import collections
import functools
import threading
from time import perf_counter, thread_time
from types import ModuleType
from typing import Any, Literal, cast

from .. import hooks, link, messages, pytorch
from ..hooks import Around
from ..stacks import Sampler as StackSampler

_ATTRIBUTE = "_stallcheck_dispatch"
# A quicker draw gets no stack samples, whose thread would cost as much as the draw.
_SLOW_DRAW = 0.001
# Enough for a line to stand out, and over before the warm-up is.
_PROFILE_FOR = 0.25
_DRAWS_KEPT = 32

Amount = Literal["draws", "sampler", "received", "receiving", "pinning"]
# Of the loaders that feed the step, since the run began.
totals: dict[Amount, float] = collections.defaultdict(float)
starts: list[float] = []

_profiled: dict[tuple[bool, type], float] = collections.defaultdict(float)


class _Drawn(threading.local):
    """This thread's time in samplers, which the meter takes out of a fetch that holds it."""

    seconds = cpu = 0.0


drawn = _Drawn()


class _Tally:
    """What one iterator has spent since it was last collected."""

    def __init__(self, sampler_type: type) -> None:
        self.sampler_type = sampler_type
        self.spent: dict[Amount, float] = collections.defaultdict(float)
        #: By whether they are of an epoch's start.
        self.stacks: dict[bool, list[messages.Stack]] = {False: [], True: []}
        # Up to an epoch's first draw, which is where a sampler shuffles and groups.
        self.starting: float | None = 0.0
        self.start: float | None = None
        self.last_draw = 0.0
        self.recent: collections.deque[object] = collections.deque(maxlen=_DRAWS_KEPT)
        self.receiving_since = 0.0
        self.received_at = 0.0

    def time_sampler(self, iterator: object, call: Around, *arguments: object, **keywords: object) -> Any:
        at_start = self.starting is not None
        kind = (at_start, self.sampler_type)
        wanted = (at_start or self.last_draw > _SLOW_DRAW) and _profiled[kind] < _PROFILE_FOR
        profiler = StackSampler(_SLOW_DRAW, root=_Tally.time_sampler.__code__) if wanted else None
        began, cpu = perf_counter(), thread_time()
        try:
            if profiler:
                profiler.active = True
            return call(iterator, *arguments, **keywords)
        finally:
            seconds = perf_counter() - began
            drawn.seconds += seconds
            drawn.cpu += thread_time() - cpu
            if self.starting is None:
                self.last_draw = seconds
                self.spent["draws"] += 1
                self.spent["sampler"] += seconds
            else:
                self.starting += seconds
            if profiler:
                profiler.stop()
                # Quick starts use the allowance up too, since some scripts start a loader at every step.
                _profiled[kind] += max(seconds, _PROFILE_FOR / 50)
                self.stacks[at_start] += profiler.take()


def install(dataloader: ModuleType) -> None:
    base, many = dataloader._BaseDataLoaderIter, dataloader._MultiProcessingDataLoaderIter

    def init(
        real_init: Around, self: object, loader: pytorch.DataLoader, *arguments: object, **keywords: object
    ) -> Any:
        if dataloader._utils.worker._worker_info is not None:
            return real_init(self, loader, *arguments, **keywords)
        tally = vars(self)[_ATTRIBUTE] = _Tally(type(getattr(loader, "sampler", None)))
        if loader._dataset_kind == dataloader._DatasetKind.Iterable:  # A stream has no sampler.
            return real_init(self, loader, *arguments, **keywords)
        return tally.time_sampler(self, real_init, loader, *arguments, **keywords)

    def reset(real_reset: Around, self: object, *arguments: object, **keywords: object) -> Any:
        tally = vars(self).get(_ATTRIBUTE)
        if tally is None:
            return real_reset(self, *arguments, **keywords)
        tally.starting = tally.starting or 0.0
        return tally.time_sampler(self, real_reset, *arguments, **keywords)

    def draw(real_draw: Around, self: object) -> Any:
        tally = vars(self).get(_ATTRIBUTE)
        if tally is None:
            return real_draw(self)
        indices = tally.time_sampler(self, real_draw)
        tally.recent.append(indices)
        if tally.starting is not None:
            tally.start, tally.starting = tally.starting, None
        return indices

    def restart(real_restart: Around, self: Any, loader: pytorch.DataLoader, first_iter: bool = False) -> None:
        if first_iter and _ATTRIBUTE in vars(self):
            _time_queue(self._worker_result_queue, vars(self)[_ATTRIBUTE], pins=self._pin_memory)
        real_restart(self, loader, first_iter)

    hooks.around(base, "__init__", init)
    hooks.around(base, "_reset", reset)
    hooks.around(base, "_next_index", draw)
    hooks.around(many, "_reset", restart)


def _time_queue(queue: Any, tally: _Tally, pins: bool) -> None:
    """Receiving runs from a batch's first byte until it is unpickled, which is when its shared memory is mapped."""
    real_receive = getattr(queue, "_recv_bytes", None)
    if real_receive is None:
        return

    def receive() -> Any:
        tally.receiving_since = perf_counter()
        return real_receive()

    queue._recv_bytes, queue._stallcheck = receive, (tally, pins)
    # A method on the instance would be a cycle, and keep the queue's pipes open after the epoch.
    queue.__class__ = _timed_queue(queue.__class__)


@functools.cache
def _timed_queue(kind: Any) -> type:
    def get(self: Any, *arguments: Any, **keywords: Any) -> Any:
        tally, pins = self._stallcheck
        if pins and tally.received_at:  # The pinning thread does nothing else between two batches.
            tally.spent["pinning"] += perf_counter() - tally.received_at
        tally.received_at = 0.0
        batch = kind.get(self, *arguments, **keywords)
        if tally.receiving_since:
            tally.received_at = perf_counter()
            tally.spent["received"] += 1
            tally.spent["receiving"] += tally.received_at - tally.receiving_since
        return batch

    return type(kind.__name__, (kind,), {"get": get, "__module__": kind.__module__})


def recent_draws(iterator: object) -> list[object]:
    """The indices of the last few batches."""
    tally = getattr(iterator, "__dict__", {}).get(_ATTRIBUTE)
    return list(tally.recent) if tally else []


def collect(iterator: object) -> None:
    """Books what this iterator has spent. Only those that feed the step are collected."""
    tally = getattr(iterator, "__dict__", {}).get(_ATTRIBUTE)
    if tally is None:
        return
    spent, tally.spent = tally.spent, collections.defaultdict(float)
    for name, amount in spent.copy().items():
        totals[name] += amount
    if tally.start is not None:
        starts.append(tally.start)
        tally.start = None
    if any(tally.stacks.values()):
        stacks, tally.stacks = tally.stacks, {False: [], True: []}
        link.send("profile", sampler_stacks=stacks[False], sampler_start_stacks=stacks[True])


class Counters:
    """The totals when a window opens."""

    def __init__(self) -> None:
        self._before = dict(totals)

    def since(self) -> messages.Dispatch:
        seen, starts[:] = starts[:], []
        spent = {name: amount - self._before.get(name, 0.0) for name, amount in totals.items()}
        return {**cast("messages.Dispatch", spent), "sampler_starts": seen}
