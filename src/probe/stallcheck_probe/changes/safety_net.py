"""Catches what a change to the step raises, before the script's own code sees it."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, Callable

from .. import batches, hooks, pytorch
from ..hooks import Around
from ..loaders.ring import Ring
from ..step import training
from . import step_settings

_sleep = time.sleep


class TookTooLong(BaseException):
    """Not an `Exception`, which a compiler would catch and carry on from."""


class SafetyNet:
    """`give_up` must undo the changes, and this net with them."""

    def __init__(self, ring: Ring, give_up: Callable[[BaseException], None]) -> None:
        self._torch, self._ring, self._give_up = sys.modules["torch"], ring, give_up
        self._depth = 0

    def spread(self) -> hooks.Undo:
        undo = contextlib.ExitStack()
        undo.callback(step_settings.around_roots(self._forward))
        undo.enter_context(hooks.around(self._torch.autograd, "backward", self._backward))
        return undo.close

    def _attempt(self, call: Callable[[], Any]) -> tuple[bool, Any]:
        if self._depth:
            return True, call()
        try:
            self._depth += 1
            try:
                return True, call()
            finally:
                self._depth -= 1
        except (Exception, TookTooLong) as error:
            self._give_up(error)
        return False, None  # Only out here has the error let go of the memory that it may have run out of.

    def _forward(self, module: pytorch.Module, call: Around, arguments: Any, keywords: Any) -> Any:
        trimmer = self._ring.trimmer
        worked, result = self._attempt(lambda: call(*arguments, **keywords))
        if worked:
            return result
        arguments, keywords = trimmer.pad_again((arguments, keywords)) if trimmer else (arguments, keywords)
        return step_settings.call_of(module)(*arguments, **keywords)

    def _backward(self, real: Around, *arguments: object, **keywords: object) -> None:
        if not self._attempt(lambda: real(*arguments, **keywords))[0]:
            for parameter in training.held():  # The script may count on there being gradients.
                if parameter.requires_grad and parameter.grad is None:
                    parameter.grad = self._torch.zeros_like(parameter)

    def under_the_loop(self) -> Any:
        """Also catches the loop's own operations on what the model returns, such as a `view` of another layout."""
        give_up = self._give_up

        class Mode(self._torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
            def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
                try:
                    return function(*args, **(kwargs or {}))
                except RuntimeError as error:
                    give_up(error)
                plain = batches.rebuild(args, lambda each: each.contiguous() if batches.is_tensor(each) else each)
                return function(*plain, **(kwargs or {}))

        return Mode()

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """After that, the model's call is broken off at its next line of Python."""
        thread, over = ctypes.c_ulong(threading.get_ident()), threading.Event()

        def watch() -> None:
            over.wait(seconds)
            while not (over.is_set() or self._depth):
                _sleep(0.005)
            if not over.is_set():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(TookTooLong))

        threading.Thread(target=watch, name="stallcheck-patience", daemon=True).start()
        try:
            yield
        finally:
            over.set()
