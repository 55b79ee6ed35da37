"""Times the training process's own part in a DataLoader: `Dispatch` in `src/recording/timing.rs`.

It draws the indices from the sampler, takes the batches off the workers' queue, and pins them.
"""

from __future__ import annotations

import collections
import functools
import threading
from time import perf_counter, thread_time
from typing import Any, Callable

from .. import link
from ..stacks import Sampler as StackSampler

_ATTRIBUTE = "_stallcheck_dispatch"
# A quicker draw gets no stack samples, whose thread would cost as much as the draw.
_SLOW_DRAW = 0.001
# Enough for a line to stand out, and over before the warm-up is.
_PROFILE_FOR = 0.25

# Of the loaders that feed the step, since the run began.
totals: dict[str, float] = collections.defaultdict(float)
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
        self.spent: dict[str, float] = collections.defaultdict(float)
        self.stacks: list[dict[str, Any]] = []
        # Up to an epoch's first draw, which is where a sampler shuffles and groups.
        self.starting: float | None = 0.0
        self.start: float | None = None
        self.last_draw = 0.0
        self.receiving_since = 0.0
        self.received_at = 0.0

    def time_sampler(self, iterator: Any, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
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
                self.stacks += [{**stack, "at_start": at_start} for stack in profiler.take()]


def install(dataloader: Any) -> None:
    base, many = dataloader._BaseDataLoaderIter, dataloader._MultiProcessingDataLoaderIter
    real_init, real_reset, real_draw, real_restart = base.__init__, base._reset, base._next_index, many._reset

    @functools.wraps(real_init)
    def init(self: Any, loader: Any, *arguments: Any, **keywords: Any) -> Any:
        if dataloader._utils.worker._worker_info is not None:
            return real_init(self, loader, *arguments, **keywords)
        tally = vars(self)[_ATTRIBUTE] = _Tally(type(getattr(loader, "sampler", None)))
        if loader._dataset_kind == dataloader._DatasetKind.Iterable:  # A stream has no sampler.
            return real_init(self, loader, *arguments, **keywords)
        return tally.time_sampler(self, real_init, loader, *arguments, **keywords)

    @functools.wraps(real_reset)
    def reset(self: Any, *arguments: Any, **keywords: Any) -> Any:
        tally = vars(self).get(_ATTRIBUTE)
        if tally is None:
            return real_reset(self, *arguments, **keywords)
        tally.starting = tally.starting or 0.0
        return tally.time_sampler(self, real_reset, *arguments, **keywords)

    @functools.wraps(real_draw)
    def draw(self: Any) -> Any:
        tally = vars(self).get(_ATTRIBUTE)
        if tally is None:
            return real_draw(self)
        indices = tally.time_sampler(self, real_draw)
        if tally.starting is not None:
            tally.start, tally.starting = tally.starting, None
        return indices

    @functools.wraps(real_restart)
    def restart(self: Any, loader: Any, first_iter: bool = False) -> None:
        if first_iter and _ATTRIBUTE in vars(self):
            _time_queue(self._worker_result_queue, vars(self)[_ATTRIBUTE], pins=self._pin_memory)
        real_restart(self, loader, first_iter)

    base.__init__, base._reset, base._next_index, many._reset = init, reset, draw, restart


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


def collect(iterator: Any) -> None:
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
    if tally.stacks:
        stacks, tally.stacks = tally.stacks, []
        by_kind = {kind: [stack for stack in stacks if stack["at_start"] is kind] for kind in (False, True)}
        link.send("profile", sampler_stacks=by_kind[False], sampler_start_stacks=by_kind[True])


class Counters:
    """The totals when a window opens."""

    def __init__(self) -> None:
        self._before = dict(totals)

    def since(self) -> dict[str, Any]:
        seen, starts[:] = starts[:], []
        spent = {name: amount - self._before.get(name, 0.0) for name, amount in totals.items()}
        return {**spent, "sampler_starts": seen}
