"""Times each module's forward and backward pass: `Module` in `src/recording/step.rs`.

At any moment the time belongs to the innermost module that is running. In the backward pass that is the one whose
forward pass made the running node, which autograd's sequence numbers tell.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import gc
import inspect
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, Callable, cast

from .. import batches, core_wait, frames, hooks, messages, origins, pytorch
from ..hooks import Around
from . import devices, training

_MAX_ROWS = 40
_TOTALS = ("calls", "forward", "backward", "asleep", "cpu", "flops", "operations", "kernels", "bytes")


class Owner:
    """One module, as called from one other."""

    def __init__(self, name: str, within: Owner | None, place: messages.Place | None, is_layer: bool) -> None:
        self.name, self.within, self.place = name, within, place
        #: One of PyTorch's own, which is named with the module that it is in.
        self.is_layer = is_layer
        self.totals = dict.fromkeys(_TOTALS, 0.0)


class ModuleClock:
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self.optimizer = Owner("", None, None, False)
        #: None outside any module.
        self.owner: Owner | None = None
        self._owners: dict[tuple[int, int], Owner] = {}
        self._callers: list[Owner | None] = []
        self._thread_id = threading.get_ident()
        self._in_backward = False
        self._numbers: list[int] = []
        self._makers: list[Owner | None] = []
        self._gpu = devices.cuda_index()
        self._marks: list[tuple[Owner | None, str, Any, float, float, int]] | None = None
        #: Seconds that were no part of the step: its own hooks, and waiting for a core.
        self.overhead = 0.0
        self._waited: Callable[[], float] = float
        self._interrupted: Owner | None = None

    @contextlib.contextmanager
    def running(self, timed: bool) -> Iterator[None]:
        module, optim = self._torch.nn.modules.module, sys.modules["torch.optim.optimizer"]
        self._marks = [] if timed else None
        with contextlib.ExitStack() as undo:
            undo.enter_context(module.register_module_forward_pre_hook(self._enter))
            undo.enter_context(module.register_module_forward_hook(self._leave, always_call=True))
            undo.enter_context(training.before_updates(self._enter_optimizer))
            # Ahead of the probe's own hook, in which a loop with no loader takes its next order.
            handle = undo.enter_context(optim.register_optimizer_step_post_hook(lambda *_: self._pop()))
            optim._global_optimizer_post_hooks.move_to_end(handle.id, last=False)
            undo.enter_context(hooks.around(self._torch.autograd, "backward", self._backward))
            if timed and self._gpu is None:
                self._waited = undo.enter_context(core_wait.of_this_thread())
                undo.callback(self._book_waiting)
                gc.callbacks.append(self._on_collection)
                undo.callback(gc.callbacks.remove, self._on_collection)
            elif timed and gc.isenabled():
                # The GPU would run dry during a collection, and the gap would count for some module.
                undo.callback(gc.enable)
                gc.disable()
            yield

    def _now(self) -> float:
        """It stands still while another process has the core, which would pass for sleep in some one module."""
        return time.perf_counter() - self._waited()

    def _book_waiting(self) -> None:
        self.overhead += self._waited()
        self._waited = float

    def _on_collection(self, phase: str, details: dict[str, int]) -> None:
        """A full collection can take longer than a step, and is not the doing of the module that it falls in."""
        if details["generation"] == 2 and threading.get_ident() == self._thread_id and self._marks:
            if phase == "start":
                self._interrupted = self._marks[-1][0]
            self._mark(None if phase == "start" else self._interrupted)

    def _is_ours(self) -> bool:
        return self._in_backward or threading.get_ident() == self._thread_id

    def _enter(self, module: pytorch.Module, inputs: object) -> None:
        if not self._is_ours():
            return
        caller = self.owner
        with self._unbooked():
            key = (id(module), id(caller))
            owner = self._owners.get(key) or self._owners.setdefault(key, self._new_owner(module, caller))
            if self._marks is None and owner is not caller:
                owner.totals["calls"] += 1
                owner.totals["bytes"] += sum(map(batches.bytes_of, batches.arrays_in(inputs)))
        self._push(owner)

    def _leave(self, module: pytorch.Module, inputs: object, output: object) -> None:
        if self._is_ours():
            if self._marks is None and self.owner and not self.owner.is_layer:
                self.owner.totals["bytes"] += sum(map(batches.bytes_of, batches.arrays_in(output)))
            self._pop()

    def _enter_optimizer(self, optimizer: pytorch.Optimizer, arguments: Any, keywords: Any) -> tuple[Any, Any]:
        """Lightning and LBFGS run the rest of the step in a closure, which is not the optimizer's time."""

        def outside(closure: Around, *arguments: object, **keywords: object) -> Any:
            self._push(None)
            try:
                return closure(*arguments, **keywords)
            finally:
                self._pop()

        self._push(self.optimizer)
        if callable(closure := keywords.get("closure")):
            return arguments, {**keywords, "closure": functools.partial(outside, closure)}
        if len(arguments) == 2 and inspect.isroutine(arguments[1]):
            return (arguments[0], functools.partial(outside, arguments[1])), keywords
        return arguments, keywords

    def _new_owner(self, module: pytorch.Module, caller: Owner | None) -> Owner:
        kind, caller = type(module), None if caller is self.optimizer else caller
        if not kind.__module__.startswith("torch."):
            # A subclass of `Sequential` has no forward pass of its own.
            method = kind.__init__ if getattr(kind.forward, "__module__", "").startswith("torch.") else kind.forward
            code = getattr(getattr(method, "__wrapped__", method), "__code__", None)
            return Owner(kind.__name__, None, code and frames.place_of(code), is_layer=False)
        if caller and isinstance(module, self._torch.nn.Sequential):
            return caller
        within = caller.within if caller and caller.is_layer else caller
        outside = (frame for frame in frames.outwards(sys._getframe()) if not frames.in_probe(frame.f_code))
        calling = next((frame for frame in outside if origins.package_of(frame.f_code.co_filename) != "torch"), None)
        return Owner(kind.__name__, within, calling and frames.place(calling), is_layer=True)

    @contextlib.contextmanager
    def _unbooked(self) -> Iterator[None]:
        """A GPU works on meanwhile, so there nothing can be left out."""
        if self._gpu is not None:
            yield
            return
        self._mark(None)
        began = self._now()
        yield
        self.overhead += self._now() - began

    def _push(self, owner: Owner | None) -> None:
        self._callers.append(self.owner)
        self._switch(owner)

    def _pop(self) -> None:
        self._switch(self._callers.pop() if self._callers else None)

    def _switch(self, owner: Owner | None) -> None:
        self.owner = owner
        if not self._in_backward:
            self._numbers.append(self._torch.autograd._get_sequence_nr())
            self._makers.append(None if owner is self.optimizer else owner)
        self._mark(owner)

    def _mark(self, owner: Owner | None) -> None:
        if self._marks is not None:
            if devices.other_backend:  # It has no events to time its work by.
                devices.synchronize()
            now, part = self._now(), "backward" if self._in_backward else "forward"
            stamp = now if self._gpu is None else devices.event(self._gpu)
            self._marks.append((owner, part, stamp, now, time.thread_time(), threading.get_ident()))

    def _on_node(self, owner: Owner | None, gradients: object) -> None:
        if owner is not self.owner:
            self._switch(owner)

    def _backward(self, real: Around, tensors: object, *arguments: object, **keywords: object) -> Any:
        if self._in_backward or not self._is_ours():
            return real(tensors, *arguments, **keywords)
        with contextlib.ExitStack() as undo:
            with self._unbooked():
                for node in nodes_behind(batches.arrays_in(tensors)):
                    at = bisect.bisect_right(self._numbers, node._sequence_nr()) - 1
                    hook = functools.partial(self._on_node, self._makers[at] if at >= 0 else None)
                    undo.callback(node.register_prehook(hook).remove)
            self._in_backward = True
            self._push(None)
            try:
                return real(tensors, *arguments, **keywords)
            finally:
                self._in_backward = False
                with self._unbooked():
                    undo.close()
                self._pop()

    def book(self, steps: int) -> None:
        """Turns the marks into each owner's seconds for one step. The device must be at rest."""
        marks = self._marks or []
        for (owner, part, stamp, wall, cpu, thread), later in zip(marks, marks[1:]):
            if owner:
                owner.totals[part] += devices.seconds_between(stamp, later[2]) / steps
            if owner and thread == later[5]:
                owner.totals["cpu"] += (later[4] - cpu) / steps
                owner.totals["asleep"] += ((later[3] - wall) - (later[4] - cpu)) / steps

    def rows(self) -> list[messages.Module]:
        """By class, each with the line of its slowest instance."""
        rows: dict[tuple[str, str | None], dict[str, Any]] = {}
        for owner in sorted(set(self._owners.values()), key=lambda each: -_seconds(each.totals)):
            within = owner.within.name if owner.within else None
            home = owner.within if owner.is_layer else owner
            is_own = bool(home and home.place and frames.is_own_file(home.place["file"]))
            new = {"name": owner.name, "within": within, "place": owner.place, "own_code": is_own, "instances": 0}
            row = rows.setdefault((owner.name, within), {**new, **dict.fromkeys(_TOTALS, 0.0)})
            row["instances"] += 1
            for name, amount in owner.totals.items():
                row[name] += amount
        return cast("list[messages.Module]", sorted(rows.values(), key=lambda row: -_seconds(row))[:_MAX_ROWS])


def _seconds(totals: dict[str, Any]) -> float:
    return float(totals["forward"] + totals["backward"])


def nodes_behind(tensors: list[pytorch.Tensor]) -> list[Any]:
    """Without those that only add to a gradient, which run straight after the node that computed it."""
    pending = [tensor.grad_fn for tensor in tensors]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen and not hasattr(node, "variable"):
            seen.add(node)
            pending.extend(edge[0] for edge in node.next_functions)
    return list(seen)
