"""Shows where the step's time goes: by stack samples, and on a GPU by CUDA events too."""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
from time import perf_counter
from types import ModuleType
from typing import Any

from .. import hooks, link, pytorch
from ..hooks import Around
from ..process import process
from ..stacks import Sampler
from . import devices, training
from .call_path import CallPath

_SAMPLE_EVERY = 0.002


class StepProfile:
    """On a GPU the first half of the window has events, which time the parts as they overlap.

    The second half has stack samples and waits for the GPU after each part. Without that wait,
    whichever line synchronises would be blamed for the GPU's time. Where events fail, its clock times the parts.
    """

    def __init__(self, batches: int, call_path: CallPath | None, loads_inline: bool) -> None:
        self._call_path, self._loads_inline = call_path, loads_inline
        self._half = max(batches // 2, 1)
        self._parts: list[tuple[str, float]] = []
        self._marks = _Marks() if devices.cuda() or devices.other_backend else None
        self._sampler: Sampler | None = None
        if not self._marks:
            self._start_sampling()

    def _start_sampling(self) -> None:
        self._sampler = Sampler(_SAMPLE_EVERY, role=self._call_path.role if self._call_path else None)
        self._sampler.active = True

    def on_steps(self, steps: int) -> None:
        """With the number that are complete, so that each half has whole cycles of accumulation."""
        if self._marks and not self._sampler and steps >= self._half:
            self._parts = self._marks.take_parts()
            self._start_sampling()

    def end_stretch(self, was_a_step: bool) -> None:
        if self._sampler:
            self._sampler.settle(keep=was_a_step)

    def finish(self) -> None:
        if self._marks:
            self._marks.undo.close()
            self._parts = self._parts or self._marks.take_parts()
        if self._sampler:
            self._sampler.stop()
        stacks = self._sampler.take() if self._sampler else []
        of_loop, of_step = (stacks, []) if self._loads_inline else ([], stacks)
        link.send("profile", step_parts=self._parts, loop_stacks=of_loop, step_stacks=of_step)


class _Marks:
    """Notes the GPU's time wherever the step passes from one part to the next.

    Copies are left to the stack samples: with `Tensor.to` replaced, subclasses such as `tv_tensors` lose their type.
    """

    def __init__(self) -> None:
        torch = sys.modules["torch"]
        self.undo = contextlib.ExitStack()
        # None once it waits for the GPU and reads the clock, in place of recording events.
        self._gpu = devices.cuda_index()
        self._marks: list[tuple[str, Any]] = []
        self._depth, self._outer = 0, "rest"
        self._thread_id = threading.get_ident()
        self._mark("rest")
        self._wrap(torch.autograd, "backward", "backward")

        self.undo.enter_context(training.before_updates(lambda *_: self._enter("optimizer")))
        self.undo.enter_context(training.after_updates(lambda *_: self._leave()))
        if not training.is_compiled():
            self._wrap(torch.nn.Module, "__call__", "forward")
            self._watch_precision(torch)
        elif process.model is not None:  # Patching classes would make it compile again.
            self.undo.enter_context(process.model.register_forward_pre_hook(lambda *_: self._enter("forward")))
            self.undo.enter_context(process.model.register_forward_hook(lambda *_: self._leave()))

    def _wrap(self, owner: object, name: str, part: str) -> None:
        def marked(real: Around, /, *arguments: object, **keywords: object) -> object:
            self._enter(part)
            try:
                return real(*arguments, **keywords)
            finally:
                self._leave()

        self.undo.enter_context(hooks.around(owner, name, marked))

    def _watch_precision(self, torch: ModuleType) -> None:
        def note(module: pytorch.Module, inputs: object, output: Any) -> None:
            process.activation_dtype = str(output.dtype).replace("torch.", "")

        modules = process.model.modules() if process.model is not None else ()
        layers = [m for m in modules if type(m) in (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)]
        if layers:
            self.undo.enter_context(layers[len(layers) // 2].register_forward_hook(note))

    def _enter(self, part: str) -> None:
        if threading.get_ident() == self._thread_id:
            self._depth += 1
            # Lightning runs forward and backward inside the optimizer's closure.
            if self._depth == 1 or (self._depth == 2 and self._outer == "optimizer"):
                self._outer = part if self._depth == 1 else self._outer
                self._mark(part)

    def _leave(self) -> None:
        if threading.get_ident() == self._thread_id and self._depth:
            self._depth -= 1
            if self._depth == 0:
                self._mark("rest")
            elif self._depth == 1 and self._outer == "optimizer":
                self._mark("optimizer")

    def _mark(self, part: str) -> None:
        if self._gpu is not None:
            try:
                self._marks.append((part, devices.event(self._gpu)))
                return
            except Exception:
                self._gpu, self._marks = None, []
        devices.synchronize()
        self._marks.append((part, perf_counter()))

    def take_parts(self) -> list[tuple[str, float]]:
        """The totals so far. From here on it waits."""
        self._mark("rest")
        devices.synchronize()
        marks, self._marks, self._gpu = self._marks, [("rest", perf_counter())], None
        totals: dict[str, float] = collections.defaultdict(float)
        for (part, start), (_, end) in zip(marks, marks[1:]):
            totals[part] += devices.seconds_between(start, end)
        # With no model call among them, the model's time would pass for overhead.
        return list(totals.items()) if "forward" in totals else []
