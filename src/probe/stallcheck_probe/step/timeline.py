"""Records a few full steps for `--trace`, with PyTorch's operators on the same clock as the loader."""

from __future__ import annotations

import contextlib
import sys
import time
from typing import Any

from .. import link, messages, spans
from . import operators
from .task import Task

# Each takes about 130 bytes in the trace.
_MOST_OPERATORS = 60_000
_IN_A_MESSAGE = 10_000
_MARK = "stallcheck"
_MICROSECOND = 1e-6


def trace(steps: int) -> Task:
    profiler = operators.new_profiler() if "torch" in sys.modules else None
    with profiler or contextlib.nullcontext():
        # The profiler has a clock of its own, so one moment is noted on both.
        with sys.modules["torch"].autograd.profiler.record_function(_MARK) if profiler else contextlib.nullcontext():
            marked_at = time.time()
        spans.begin()
        yield steps
        found = spans.end()
    found += _of_operators(profiler.function_events, marked_at) if profiler else []
    for start in range(0, len(found), _IN_A_MESSAGE):
        link.send("spans", spans=found[start : start + _IN_A_MESSAGE])
    return None


def _of_operators(events: list[Any], marked_at: float) -> list[messages.Span]:
    mark = next(event for event in events if event.name == _MARK)
    longest = sorted((event for event in events if event is not mark), key=lambda event: -event.time_range.elapsed_us())
    return [
        spans.span(
            f"thread {event.thread}"
            if event.device_type.name == "CPU"
            else f"GPU stream {getattr(event, 'device_resource_id', event.thread)}",
            event.name[:80],
            marked_at + (event.time_range.start - mark.time_range.end) * _MICROSECOND,
            event.time_range.elapsed_us() * _MICROSECOND,
        )
        for event in longest[:_MOST_OPERATORS]
    ]
