"""Follows one step line by line, outside the model, to learn its call path and what its calls return.

That slows the step, so it is done once, during the warm-up.
"""

from __future__ import annotations

import collections
import contextlib
import math
import sys
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from .. import batches, frames, pytorch
from ..loaders import queues
from ..process import process
from ..step import call_path, devices, training
from ..step.call_path import CallPath, Line

# Of one function from one line. More show nothing new, and would only slow the step.
_CALLS_FOLLOWED = 3
_LINES_FOLLOWED = 3000
# A rollout may call the model thousands of times.
_MODEL_CALLS_EXAMINED = 64
_NO_DATA = (type(None), bool, int, float, str)


class Call:
    """A call in the traced step, or one resumption of a generator."""

    def __init__(self, code: CodeType, caller: Call | None) -> None:
        self.code, self.caller = code, caller
        self.callees: list[Call] = []
        self.from_line: int = caller.line if caller else 0
        self.line: int = 0
        # Shared by the calls of one function. Looking them up at each line would be slow, since code hashes by value.
        self.lines: set[int] = set()
        self.line_seconds: dict[int, float] = {}
        self.line_events = 0
        self.began = self.line_began = perf_counter()
        self.seconds = 0.0
        self.leads_to_model = caller is None
        self.before_model = False
        # Of the first array in what it returned, if that could be a batch.
        self.shape: tuple[int, ...] | None = None
        self.queue_size: int | None = None


class Trace:
    def __init__(self) -> None:
        self.call_path = CallPath()
        self.calls: list[Call] = []
        self.counts: dict[CodeType, int] = collections.defaultdict(int)
        self.line_seconds: dict[CodeType, dict[int, float]] = {}
        self.model_input_shapes: list[tuple[int, ...]] = []
        # Of the largest input of the model that is trained.
        self.batch_shape: tuple[int, ...] = ()
        self.has_no_modules = False
        self.calls_without_gradients = 0
        self.seconds = 0.0
        self._open: dict[FrameType, Call] = {}
        self._calls_from: dict[tuple[int, int, int], int] = collections.defaultdict(int)
        self._called: set[Line] = set()
        self._fruitful: set[Line] = set()
        self._model_calls = 0
        self._trains = False
        self._began = 0.0

    def begin(self) -> bool:
        """False under a debugger or a coverage tool."""
        if sys.gettrace() is not None:
            return False
        # Within a compiled region, PyTorch would try to compile the tracer.
        with contextlib.suppress(KeyError, AttributeError):
            sys.modules["torch._dynamo.eval_frame"].skip_code(Trace._on_call.__code__)
        devices.synchronize()
        for frame in call_path.inwards(sys._getframe()):
            self._follow(frame, None)
            frame.f_trace = self._on_event
        self._began = perf_counter()
        sys.settrace(self._on_call)
        return True

    def end(self) -> None:
        sys.settrace(None)
        self.seconds = perf_counter() - self._began
        for frame, call in self._open.items():
            frame.f_trace, call.leads_to_model = None, True
        self._open.clear()
        self.has_no_modules &= not self.call_path.to_model
        self.call_path.fruitless = self._called - self._fruitful

    def _follow(self, frame: FrameType, caller: Call | None) -> None:
        call = self._open[frame] = Call(frame.f_code, caller)
        call.line = frame.f_lineno or 0
        call.lines = self.call_path.lines.setdefault(frame.f_code, set())
        call.lines.add(call.line)
        call.line_seconds = self.line_seconds.setdefault(frame.f_code, collections.defaultdict(float))
        if caller:
            caller.callees.append(call)
            self.calls.append(call)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        caller = self._open.get(frame.f_back)  # type: ignore[arg-type]
        if caller is None:
            return None
        code = frame.f_code
        self.counts[code] += 1
        # By line, since a framework calls its hooks and the model through one and the same function.
        site = (id(caller.code), caller.line, id(code))
        calls = self._calls_from[site] = self._calls_from[site] + 1
        if calls > _CALLS_FOLLOWED and code in self.call_path.lines and not queues.is_get(code):
            if calls == _CALLS_FOLLOWED + 1:
                self.call_path.unfollowed.add(code)
            return None
        try:
            if call_path.runs_model(code):
                self._note_model(frame, caller)
                return None
            if frames.in_probe(code):  # A fetch, or a call that the guard watches.
                self._fruitful.add((caller.code, caller.line))
                return None
            self._called.add((caller.code, caller.line))
            self._follow(frame, caller)
        except Exception:  # It would surface in the script's code.
            return None
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Any:
        call = self._open.get(frame)
        if call is None:
            return None
        now = perf_counter()
        call.line_seconds[call.line] += now - call.line_began
        call.line_began = now
        if event == "line":
            call.line = frame.f_lineno
            call.lines.add(call.line)
            call.line_events += 1
            if call.line_events > _LINES_FOLLOWED and call.caller and not call.leads_to_model:
                self.call_path.unfollowed.add(call.code)
                frame.f_trace_lines = False
        elif event == "return":
            del self._open[frame]
            call.seconds, call.before_model = now - call.began, not self._trains
            # What a function returns may raise at a mere look.
            with contextlib.suppress(Exception):
                self._note_result(frame, call, argument)
        return self._on_event

    def _note_result(self, frame: FrameType, call: Call, result: object) -> None:
        if isinstance(result, _NO_DATA) or call.caller is None:
            return
        arrays = batches.arrays_in(result)
        if any(getattr(array, "requires_grad", False) for array in arrays):
            return
        is_own = frames.is_own_file(call.code.co_filename)
        each: Call | None = call
        while each and each.caller:
            self._fruitful.add((each.caller.code, each.from_line))
            # A function that stores what its helpers make, as in a replay buffer, bears fruit too.
            each = each.caller if is_own and not call.code.co_name.startswith("<") else None
        if arrays:
            call.shape = batches.shape_of(arrays[0])
            if queues.is_get(call.code):
                call.queue_size = queues.size_of(frame.f_locals["self"])

    def _note_model(self, frame: FrameType, caller: Call) -> None:
        code, is_forward = frame.f_code, call_path.calls_model(frame)
        if not is_forward and code.co_name != "backward":
            return
        self._model_calls += 1
        examined = self._model_calls <= _MODEL_CALLS_EXAMINED
        is_module = call_path.calls_module(code)
        if is_module and next(frame.f_locals["self"].parameters(), None) is None:
            self._fruitful.add((caller.code, caller.line))  # A transform, or a loss.
            return
        each: Call | None = caller
        while each and not each.leads_to_model:
            each.leads_to_model, each = True, each.caller
        if not is_forward:  # With no module, what came before may have been the model as well as its batch.
            self.has_no_modules |= not self.call_path.to_model
            self._trains = True
            return
        # Whatever wraps a model takes its inputs as `*args` and `**kwargs`.
        given = [frame.f_locals.get(name) for name in ("args", "kwargs", "arguments", "keywords")]
        shapes = [batches.shape_of(array) for array in batches.arrays_in(given)]
        self.model_input_shapes += shapes if examined else []
        # What runs with no gradients, such as a policy that acts, is not yet the model that is trained.
        torch = sys.modules.get("torch")
        trains = not is_module or torch is None or torch.is_grad_enabled()
        self.calls_without_gradients += not trains
        if is_module and trains:
            training.note_root(frame.f_locals["self"])
            # A frozen encoder that runs first is not the model.
            if process.model is None or (_is_frozen(process.model) and not _is_frozen(frame.f_locals["self"])):
                process.model = frame.f_locals["self"]
        if not self._trains and (trains or examined):
            self._trains, self.batch_shape = trains, max(shapes, key=math.prod, default=())
            stack = call_path.inwards(frame.f_back)
            self.call_path.to_model = [(each.f_code, each.f_lineno or 0, each.f_lasti) for each in stack]


def _is_frozen(module: pytorch.Module) -> bool:
    return not any(each.requires_grad for each in module.parameters())
