"""Looks inside the step, in three passes. Each is sent as it ends, since the next may be the script's last."""

from __future__ import annotations

import contextlib
import sys

from .. import link, messages, ranks
from . import operators, training
from .modules import ModuleClock
from .syncs import Syncs
from .task import Task, is_undisturbed

# In a step. The profiler's events take a tenth of a millisecond each to read, and an operation has several.
_FEW_OPERATIONS, _MOST_OPERATIONS = 1000, 8000
_PROFILED_STEPS = 3


def dissect(steps: int, is_compiled: bool) -> Task:
    from .arithmetic import CAN_COUNT, Counter  # It imports from PyTorch.

    clock, syncs = ModuleClock(), Syncs()
    # Hooks and dispatch modes would have a compiled model compile again, or run eagerly. PyTorch 2.0 lacks the hooks.
    is_eager = not is_compiled and not training.spreads_over_threads() and sys.modules["torch"].__version__ >= (2, 1)
    modules: messages.Modules = {}
    for _ in range(2 * is_eager):
        clock = ModuleClock()
        with clock.running(timed=True):
            times = yield steps
        clock.book(times["batches"])
        seconds = (times["seconds"] - times["wait"] - clock.overhead) / times["batches"]
        modules = {"seconds": seconds, "optimizer": clock.optimizer.totals["forward"]}
        if is_undisturbed(times) or ranks.are_several():
            link.send("profile", modules={**modules, "rows": clock.rows()})
            break

    counter = Counter(clock)
    with contextlib.ExitStack() as undo:
        undo.enter_context(syncs.watching())
        if is_eager:
            undo.enter_context(clock.running(timed=False))
            undo.enter_context(counter)
        times = yield 1
    if is_undisturbed(times):
        taken = times["batches"]
        link.send("profile", syncs=syncs.findings(taken))
        if is_eager:
            modules.update({"rows": clock.rows(), "steps_counted": taken})
            link.send("profile", modules=modules, arithmetic=counter.findings(taken) if CAN_COUNT else None)

    profiler = operators.new_profiler() if counter.operations <= _MOST_OPERATIONS else None
    # Ranks must all take the same number of steps, whatever each has counted.
    with profiler or contextlib.nullcontext():
        times = (
            yield min(steps, _PROFILED_STEPS)
            if counter.operations <= _FEW_OPERATIONS and not ranks.are_several()
            else 1
        )
    if profiler and is_undisturbed(times):
        busy = times["seconds"] - times["wait"]
        link.send(
            "profile", operators=operators.summary(profiler.function_events, counter.names, times["batches"], busy)
        )
    return None
