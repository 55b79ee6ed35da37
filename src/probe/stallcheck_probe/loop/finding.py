"""Tells from a traced step where a loop with no DataLoader gets its batches."""

from __future__ import annotations

import sys
from types import CodeType
from typing import Any

from .. import frames, messages, origins
from ..loaders import queues
from .tracing import Call, Trace

# An environment answers the action that it is given, so no answer of its can be replayed.
_NEVER_REPLAYED = ("step", "reset", "__init__")
# A generator that spends this much of its time in one call only passes that call's batches on.
_PASSES_ON = 0.8
# What the loop may prepare beside its loader, as a share of the step and in seconds, which tracing alone can add.
_BESIDE_THE_LOADER = (0.1, 0.005)


class Found:
    def __init__(self, call: Call, queue_size: int | None) -> None:
        self.code, self.queue_size = call.code, queue_size
        self.is_generator = bool(call.code.co_flags & frames.GENERATOR_FLAG)
        self.name: str = getattr(call.code, "co_qualname", call.code.co_name)

    def place(self) -> messages.Place:
        return frames.at(self.code.co_filename, self.code.co_firstlineno, self.code.co_name)

    def option(self) -> str | None:
        """As `--loader` takes it, if it can be reached from a module."""
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            if names.get("__file__") == self.code.co_filename and (path := _path_to(self.code, names)):
                return path if name == "__main__" else f"{name}:{path}"
        return None


def _path_to(code: CodeType, names: dict[str, Any]) -> str | None:
    def is_it(value: object) -> bool:
        return getattr(value, "__code__", None) is code

    if is_it(names.get(code.co_name)):
        return code.co_name
    kinds = (
        name for name, kind in list(names.items()) if isinstance(kind, type) and is_it(vars(kind).get(code.co_name))
    )
    return next((f"{kind}.{code.co_name}" for kind in kinds), None)


def source_of_batches(trace: Trace, steps: int) -> Found | None:
    """None where the loop makes its batches itself, or most of each."""
    by_the_loop = [call for call in trace.calls if call.caller and call.caller.leads_to_model]
    givers = [call for call in by_the_loop if not call.leads_to_model and _gives_batch(call, trace)]
    for outer in sorted(givers, key=lambda call: (_queue_size(call) is None, -call.seconds)):
        call = _behind_generators(outer)
        queue_size = _queue_size(call)
        # A function that is called for each sample has no batch to replay. A queue is asked until it answers.
        calls = sum(each.shape is not None for each in trace.calls if each.code is call.code)
        is_once_a_step = (calls if queues.is_get(call.code) else trace.counts[call.code]) <= max(steps, 2)
        if _can_be_hooked(call.code) and is_once_a_step:
            allowed = max(outer.seconds, _BESIDE_THE_LOADER[0] * trace.seconds, _BESIDE_THE_LOADER[1])
            is_most = queue_size is not None or _prepared_beside(outer, trace) <= allowed
            return Found(call, queue_size) if is_most else None
    return None


def _gives_batch(call: Call, trace: Trace) -> bool:
    # It yields the promise of a batch, and the copy of a promise is never kept.
    if call.code.co_name == "ahead" and origins.is_added_by_fix(call.code.co_filename, "prefetch"):
        return False
    # Some loops fetch the next batch while the device works on this one.
    return bool(call.shape) and (call.before_model or call.shape in trace.model_input_shapes)


def _can_be_hooked(code: CodeType) -> bool:
    if queues.is_get(code) or code.co_name == "__next__":
        return True
    is_comprehension = code.co_name.startswith("<") and code.co_name != "<lambda>"
    return frames.is_own_file(code.co_filename) and code.co_name not in _NEVER_REPLAYED and not is_comprehension


def _behind_generators(call: Call) -> Call:
    """A running generator cannot be wrapped, but what it calls for each batch can."""
    if not call.code.co_flags & frames.GENERATOR_FLAG:
        return call
    is_own = frames.is_own_file(call.code.co_filename)
    for callee in call.callees:
        is_passed_on = _queue_size(callee) is not None or not is_own or callee.seconds >= _PASSES_ON * call.seconds
        if callee.shape and is_passed_on and _can_be_hooked((inner := _behind_generators(callee)).code):
            return inner
    return call


def _queue_size(call: Call) -> int | None:
    sizes = (call.queue_size, *map(_queue_size, call.callees))
    return next((size for size in sizes if size is not None), None)


def _prepared_beside(loader: Call, trace: Trace) -> float:
    """Seconds on the lines that come before the model's call and are not the loader's."""
    assert loader.caller
    left_out = {(loader.caller.code, loader.from_line), *trace.call_path.fruitless}
    return sum(
        seconds
        for code, model_line, _ in trace.call_path.to_model
        for line, seconds in trace.line_seconds.get(code, {}).items()
        if line < model_line and (code, line) not in left_out
    )
