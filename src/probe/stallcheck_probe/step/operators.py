"""Runs PyTorch's profiler, and reads it: `Operators` in `src/recording/step.rs`."""

from __future__ import annotations

import collections
import os
import sys
from typing import Any

from .. import messages
from ..process import process
from . import devices

_LARGEST = 5
_MICROSECOND = 1e-6


def new_profiler() -> Any | None:
    """None where the script runs one of its own."""
    module = sys.modules["torch.autograd.profiler"]
    if getattr(module, "_is_profiler_enabled", False):
        return None
    torch = sys.modules["torch"]
    # Or CUPTI stays attached, and slows what follows. But it may not come back for a trace, and before CUDA 12.6 it
    # crashes a graph.
    if not process.wants_trace and tuple(map(int, (torch.version.cuda or "0").split(".")[:2])) >= (12, 6):
        os.environ.setdefault("TEARDOWN_CUPTI", "1")
    on_gpu = {"use_device": "cuda"} if torch.__version__ >= (2, 4) else {"use_cuda": True}
    return module.profile(use_kineto=True, **(on_gpu if devices.cuda_in_use() else {}))


def is_on_device(event: Any) -> bool:
    return event.device_type.name != "CPU" and not getattr(event, "is_user_annotation", False)


def summary(events: list[Any], counted: set[str], steps: int, seconds: float) -> messages.Operators:
    """In the device's time where it has any. `counted` names the operators whose arithmetic is known."""
    # Before PyTorch 2.5 only its name shows that a span is an annotation. NCCL's kernels mostly wait.
    on_host = {event.name for event in events if event.device_type.name == "CPU"}
    working = (e for e in events if is_on_device(e) and e.name not in on_host and not e.name.startswith("nccl"))
    kernels = sorted((event.time_range.start, event.time_range.end) for event in working)
    totals: dict[str, float] = collections.defaultdict(float)
    in_counted, each_step = 0.0, _MICROSECOND / steps
    for event in events:
        if (
            event.device_type.name == "CPU"
            and (kernels or "::" in event.name)
            and not event.name.startswith("autograd")
        ):
            own = sum(kernel.duration for kernel in event.kernels) if kernels else event.self_cpu_time_total
            totals[event.name.removeprefix("aten::").removeprefix("torch::autograd::")] += own * each_step
            in_counted += own * each_step if _is_within(event, counted) else 0.0
    return {
        "seconds": seconds / steps,
        "largest": sorted(totals.items(), key=lambda item: -item[1])[:_LARGEST],
        "in_operators": sum(totals.values()),
        "in_counted": in_counted if counted else None,
        "device_busy": _covered(kernels) * each_step if kernels else None,
    }


def _is_within(event: Any, names: set[str]) -> bool:
    while event is not None and event.name not in names:
        event = event.cpu_parent
    return event is not None


def _covered(periods: list[tuple[float, float]]) -> float:
    """Streams overlap."""
    total, reached = 0.0, float("-inf")
    for start, end in periods:
        total, reached = total + max(end - max(start, reached), 0.0), max(reached, end)
    return total
