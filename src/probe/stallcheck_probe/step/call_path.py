"""The way that an ordinary step takes through the code, against which a sampled stack is read."""

from __future__ import annotations

import os
from types import CodeType, FrameType

from .. import frames

_MODULE_FILE = os.path.join("torch", "nn", "modules", "module.py")
_MODEL_FOLDERS = tuple(os.path.join("torch", name, "") for name in ("autograd", "_dynamo", "_inductor", "_functorch"))
_MODULE_CALLS = ("_wrapped_call_impl", "_call_impl")
_COMPILED_FILE, _COMPILED_CALLS = os.path.join("_dynamo", "eval_frame.py"), ("compile_wrapper", "_fn")
_UNCOMPILED_FILE = os.path.join("torch", "_compile.py")

#: Functions that run a model of another library than PyTorch.
model_functions: set[CodeType] = set()

Line = tuple[CodeType, int]


def calls_module(code: CodeType) -> bool:
    return code.co_name in _MODULE_CALLS and code.co_filename.endswith(_MODULE_FILE)


def runs_model(code: CodeType) -> bool:
    """Forward, backward, or a compiler at work on them."""
    if code in model_functions or calls_module(code):
        return True
    # Blocks such as `no_grad` and `record_function` are kept in the same folders.
    in_folder = any(folder in code.co_filename for folder in _MODEL_FOLDERS)
    return in_folder and not code.co_filename.endswith(("grad_mode.py", "profiler.py"))


def calls_model(frame: FrameType) -> bool:
    """Of the frames that `runs_model`: whether this one begins a forward pass."""
    code = frame.f_code
    if code.co_filename.endswith(_COMPILED_FILE):
        # PyTorch passes through here also to keep its own functions, such as `zero_grad`, from being compiled.
        caller = frame.f_back.f_code.co_filename if frame.f_back else ""
        return code.co_name in _COMPILED_CALLS and not caller.endswith(_UNCOMPILED_FILE)
    return calls_module(code) or code.co_name == "apply" or (code in model_functions and code.co_name != "backward")


def inwards(frame: FrameType | None) -> list[FrameType]:
    """The script's frames, outermost first."""
    return [each for each in reversed(frames.outwards(frame)) if not frames.in_probe(each.f_code)]


def _is_environment(frame: FrameType) -> bool:
    """Whatever it is called, an environment is what has both `step` and `reset`."""
    if frame.f_code.co_name not in ("step", "reset") or frame.f_code.co_varnames[:1] != ("self",):
        return False
    kind = type(frames.self_of(frame))
    # Schedulers, meters and profilers have both too, but their `step` needs no action.
    step = getattr(kind, "step", None)
    required = getattr(getattr(step, "__code__", None), "co_argcount", 0) - len(
        getattr(step, "__defaults__", None) or ()
    )
    return hasattr(kind, "reset") and required == 2


class CallPath:
    def __init__(self) -> None:
        self.lines: dict[CodeType, set[int]] = {}
        # Functions that were not followed to their end, so that any of their lines may be ordinary.
        self.unfollowed: set[CodeType] = set()
        # Down to the call of the model: each function, its line, and its instruction.
        self.to_model: list[tuple[CodeType, int, int]] = []
        # Lines whose calls gave nothing that could be part of a batch.
        self.fruitless: set[Line] = set()

    def turning(self, stack: list[FrameType]) -> int | None:
        """The depth at which this stack leaves the call path, if it does."""
        for depth, frame in enumerate(stack):
            code = frame.f_code
            # The trace looked neither into the model nor into what the probe calls.
            if runs_model(code) or (depth and frame.f_back is not stack[depth - 1]):
                return None
            if code not in self.lines:
                return max(depth - 1, 0)
            if frame.f_lineno not in self.lines[code] and code not in self.unfollowed:
                return depth
        return None

    def role(self, stack: list[FrameType]) -> str:
        """The flag of `Stack` in `src/recording/timing.rs` that this stack has, if any."""
        leading = [code for code, _, _ in self.to_model]
        if any(_is_environment(frame) and frame.f_code not in leading for frame in stack):
            return "in_environment"
        return "before_model" if self._is_before_model(stack) else ""

    def _is_before_model(self, stack: list[FrameType]) -> bool:
        """Whether the user's code is making something that comes earlier in the step than the model's call."""
        for depth, (frame, (code, line, instruction)) in enumerate(zip(stack, self.to_model)):
            if frame.f_code is not code:
                return False
            callee = stack[depth + 1].f_code if depth + 1 < len(stack) else None
            is_last = depth + 1 == len(self.to_model)
            goes_on = callee is not None and (runs_model(callee) if is_last else callee is self.to_model[depth + 1][0])
            if goes_on and frame.f_lineno == line:
                continue
            if frame.f_lasti >= instruction or (callee and (code, frame.f_lineno) in self.fruitless):
                return False
            return any(frames.is_own_file(each.f_code.co_filename) for each in stack[depth:])
        return False
