"""A compiled training step, such as a jitted JAX function. Its call is all that Python sees of the model."""

from __future__ import annotations

import functools
import sys
import threading
import types
from typing import Any

from .. import stacks
from ..hooks import Around
from ..process import process
from ..step import call_path, devices


class _Calls(threading.local):
    #: Watched calls that are open. Those inside another only add to what that one compiles.
    depth = 0
    #: How many calls have taken a gradient.
    gradients = 0


_calls = _Calls()


class Watched:
    """Stands for a function, and becomes a `Step` once a call of it is seen to take a gradient."""

    def __init__(self, function: Around) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_function"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function,)

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        before = _calls.gradients
        _calls.depth += 1
        try:
            result = self._function(*arguments, **keywords)
        finally:
            _calls.depth -= 1
        if _calls.gradients != before:
            self.__class__ = Step
            _note_step(result)
        return result


class Step(Watched):
    def compiled_step(self, /, *arguments: object, **keywords: object) -> Any:
        _calls.depth += 1
        try:
            result = self._function(*arguments, **keywords)
            if _calls.depth == 1 and process.conductor.is_profiling():
                _wait_for(result)  # Or whichever line reads the loss would be blamed for the model's time.
        finally:
            _calls.depth -= 1
        _calls.gradients += 1
        _note_step(result)
        return result

    __call__ = compiled_step


def _wait_for(result: object) -> None:
    if not _is_being_traced(result):
        if "jax" in sys.modules:
            sys.modules["jax"].block_until_ready(result)
        devices.synchronize_tensorflow()


def _is_being_traced(result: object) -> bool:
    """Under a transformation that is not watched, such as `vmap` or `scan`."""
    jax = sys.modules.get("jax")
    while isinstance(result, (tuple, list)) and result:
        result = result[0]
    return jax is not None and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree_util.tree_leaves(result)[:1])


def _note_step(result: object) -> None:
    if not _calls.depth and not _is_being_traced(result):
        process.conductor.on_update(None)


call_path.model_functions.add(Step.compiled_step.__code__)
stacks.shown_functions.update((Step.compiled_step.__code__, _wait_for.__code__))
