"""Patches a function or method once, however many parts of the probe listen to its calls."""

from __future__ import annotations

import contextlib
import functools
import sys
from types import FrameType
from typing import Any, Callable

#: A function of the script's or of a library, or a listener, which gets the function first and then its arguments.
Around = Callable[..., Any]
Undo = Callable[[], None]


class _Hook:
    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name, self.original = owner, name, getattr(owner, name)
        self.call: Around = self.original
        self.listeners: list[Around] = []

        def patch(*arguments: object, **keywords: object) -> object:
            return self.call(*arguments, **keywords)

        # A traced step tells the patches apart by their code, and so does the cache of `torch.compile`.
        patch.__code__ = patch.__code__.replace(co_name=name)
        self.patch = functools.wraps(self.original)(patch)
        if not isinstance(owner, type):
            patch.__module__ = owner.__name__  # Where pickle looks for it.
        declared = next((vars(kind)[name] for kind in getattr(owner, "__mro__", ()) if name in vars(kind)), None)
        self._is_static = isinstance(declared, staticmethod)
        self._put(self.patch)

    def set_listeners(self, listeners: list[Around]) -> None:
        self.listeners = listeners
        self.call = functools.reduce(lambda inner, each: functools.partial(each, inner), listeners, self.original)
        # A patch that the script has put on top of ours stays.
        if not listeners and getattr(self.owner, self.name) is self.patch:
            self._put(self.original)

    def _put(self, function: Around) -> None:
        setattr(self.owner, self.name, staticmethod(function) if self._is_static else function)


_hooks: dict[tuple[int, str], _Hook] = {}


def around(owner: object, name: str, listener: Around) -> contextlib.ExitStack:
    """Sends calls of `owner.name` to `listener(original, ...)`, if this version of the library has that name.

    The latest listener is the outermost. It listens for good, or until the result is closed, as by a `with`.
    """
    undo = contextlib.ExitStack()
    if (present := getattr(owner, name, None)) is not None:
        known = _hooks.get((id(owner), name))
        hook = _hooks[id(owner), name] = known if known and known.patch is present else _Hook(owner, name)
        hook.set_listeners([*hook.listeners, listener])
        undo.callback(lambda: hook.set_listeners([each for each in hook.listeners if each is not listener]))
    return undo


def before(owner: object, name: str, note: Callable[[Any], object]) -> None:
    """Calls `note(self)` before each call of a method."""

    def listener(real: Around, instance: object, /, *arguments: object, **keywords: object) -> object:
        note(instance)
        return real(instance, *arguments, **keywords)

    around(owner, name, listener)


def after(owner: object, name: str, note: Callable[[Any], object]) -> None:
    """Calls `note(self)` after each call of a method that returns."""

    def listener(real: Around, instance: object, /, *arguments: object, **keywords: object) -> object:
        result = real(instance, *arguments, **keywords)
        note(instance)
        return result

    around(owner, name, listener)


def caller() -> FrameType:
    """For a listener: the innermost frame that is not the probe's."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(str(__package__)):
        frame = frame.f_back
    return frame


def assign(owner: object, name: str, value: object) -> Undo:
    before = getattr(owner, name)
    setattr(owner, name, value)
    return lambda: setattr(owner, name, before)
