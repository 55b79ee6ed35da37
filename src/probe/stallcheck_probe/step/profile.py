"""Shows where the step's time goes: by stack samples, and on a GPU by CUDA events too."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import threading
from typing import Any, Callable

from .. import describe, link
from ..loaders import discovery
from ..stacks import Sampler
from . import devices
from .route import Route

_SAMPLE_EVERY = 0.002


class StepProfile:
    """On a GPU the first half of the window has events, which time the parts as they overlap.

    The second half has stack samples and waits for the GPU after each part. Without that wait,
    whichever line synchronises would be blamed for the GPU's time.
    """

    def __init__(self, batches: int, route: Route | None, loads_inline: bool) -> None:
        self._route, self._loads_inline = route, loads_inline
        self._half = max(batches // 2, 1)
        self._parts: list[tuple[str, float]] = []
        self._marks = _Marks() if devices.cuda() else None
        self._sampler: Sampler | None = None
        if not self._marks:
            self._start_sampling()

    def _start_sampling(self) -> None:
        self._sampler = Sampler(_SAMPLE_EVERY, role=self._route.role if self._route else None)
        self._sampler.active = True

    def on_batch(self, number: int) -> None:
        if self._marks and not self._sampler and number >= self._half:
            self._parts = self._marks.switch_to_waiting()
            self._start_sampling()

    def end_stretch(self, was_a_step: bool) -> None:
        if self._sampler:
            self._sampler.settle(keep=was_a_step)

    def finish(self) -> None:
        if self._marks:
            self._marks.undo.close()
        assert self._sampler
        self._sampler.stop()
        field = "loop_stacks" if self._loads_inline else "step_stacks"
        link.send("profile", step_parts=self._parts, **{field: self._sampler.take()})


class _Marks:
    """Records a CUDA event wherever the step passes from one part to the next."""

    def __init__(self) -> None:
        torch = sys.modules["torch"]
        self.undo = contextlib.ExitStack()
        self._events: list[tuple[str, Any]] | None = []
        self._depth = 0
        self._thread_id = threading.get_ident()
        self._mark("rest")
        self._wrap(torch.autograd, "backward", "backward")
        hooks = sys.modules["torch.optim.optimizer"]
        self._hook(hooks.register_optimizer_step_pre_hook(lambda *_: self._enter("optimizer")))
        self._hook(hooks.register_optimizer_step_post_hook(lambda *_: self._leave()))
        if not describe.is_compiled():
            self._wrap(torch.nn.Module, "__call__", "forward")
            self._wrap(torch.Tensor, "to", "transfer")
            self._wrap(torch.Tensor, "cuda", "transfer")
            self._watch_precision(torch)
        elif discovery.model is not None:  # Patching classes would make it compile again.
            self._hook(discovery.model.register_forward_pre_hook(lambda *_: self._enter("forward")))
            self._hook(discovery.model.register_forward_hook(lambda *_: self._leave()))

    def _hook(self, handle: Any) -> None:
        self.undo.callback(handle.remove)

    def _wrap(self, owner: Any, name: str, part: str) -> None:
        real: Callable[..., Any] = getattr(owner, name)

        @functools.wraps(real)
        def marked(*arguments: Any, **keywords: Any) -> Any:
            # A copy from the GPU is the script fetching a result, not the batch's transfer.
            if part == "transfer" and arguments[0].device.type != "cpu":
                return real(*arguments, **keywords)
            self._enter(part)
            try:
                return real(*arguments, **keywords)
            finally:
                self._leave()

        if name in vars(owner):
            self.undo.callback(setattr, owner, name, real)
        else:
            self.undo.callback(delattr, owner, name)
        setattr(owner, name, marked)

    def _watch_precision(self, torch: Any) -> None:
        def note(module: Any, inputs: Any, output: Any) -> None:
            describe.activation_dtype = str(output.dtype).replace("torch.", "")

        modules = discovery.model.modules() if discovery.model is not None else ()
        layers = [m for m in modules if type(m) in (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)]
        if layers:
            self._hook(layers[len(layers) // 2].register_forward_hook(note))

    def _enter(self, part: str) -> None:
        if threading.get_ident() == self._thread_id:
            self._depth += 1
            # Lightning runs forward and backward inside the optimizer's closure.
            if self._depth == 1 or (self._depth == 2 and self._outer == "optimizer" and part != "transfer"):
                self._outer = part if self._depth == 1 else self._outer
                self._mark(part)

    def _leave(self) -> None:
        if threading.get_ident() == self._thread_id and self._depth:
            self._depth -= 1
            if self._depth == 0:
                self._mark("rest")
            elif self._depth == 1 and self._outer == "optimizer":
                self._mark("optimizer")

    _outer = "rest"

    def _mark(self, part: str) -> None:
        if self._events is None:
            devices.synchronize()
            return
        try:
            event = devices.cuda().Event(enable_timing=True)
            event.record()
            self._events.append((part, event))
        except Exception:  # The parts then come from the stack samples.
            self._events = None

    def switch_to_waiting(self) -> list[tuple[str, float]]:
        self._mark("rest")
        devices.synchronize()
        events, self._events = self._events or [], None
        totals: dict[str, float] = collections.defaultdict(float)
        try:
            for (part, start), (_, end) in zip(events, events[1:]):
                totals[part] += start.elapsed_time(end) / 1000
        except RuntimeError:  # The script changed device between two events.
            return []
        # With no model call among them, the model's time would pass for overhead.
        return list(totals.items()) if "forward" in totals else []
