"""Ways to put a replacement in the place of a function or class."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .. import hooks
from ..hooks import Around
from ..imports import after_import


class Builtin(functools.partial):  # type: ignore[type-arg]
    """Behaves as the C function that it replaces: it does not bind as a method, and pickles by name."""

    __name__: str

    def __get__(self, instance: object, owner: object = None) -> Builtin:
        return self

    def __reduce__(self) -> Any:
        return self.__name__


def wrap(owner: object, dotted: str, around: Around) -> None:
    """Send calls of `owner.dotted` to `around(original, ...)`, if this version of the library has that name."""
    *inner, name = dotted.split(".")
    owner = functools.reduce(lambda outer, part: getattr(outer, part, None), inner, owner)
    original = getattr(owner, name, None)
    if isinstance(original, type):
        setattr(owner, name, _stand_in(original, around))
    else:
        hooks.around(owner, name, around)


def wrap_on_import(module: str, names: str, around: Around) -> None:
    """The same for each of these names, once the script has imported their module."""

    def patch(found: object) -> None:
        for name in names.split():
            wrap(found, name, around)

    after_import(module, patch)


def _stand_in(original: type, around: Around) -> type:
    """For native classes, which cannot be subclassed but still appear in annotations and `isinstance`."""

    class Forwarding(type):
        def __call__(cls, *args: object, **kwargs: object) -> Any:
            return around(original, *args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

        def __subclasscheck__(cls, other: type) -> bool:
            return other is cls or issubclass(other, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    return Forwarding(original.__name__, (), {"__module__": original.__module__})


class Call:
    """The arguments of a call, for reading and changing one whether it came by position or by name."""

    def __init__(self, function: Around, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, list(args), kwargs

    def get(self, position: int, name: str, default: object = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def set(self, position: int, name: str, value: object) -> Call:
        if position < len(self.args):
            self.args[position] = value
        else:
            self.kwargs[name] = value
        return self

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


def calling_module(*passing: str) -> str:
    """The name of the innermost module on the stack, past the guard and past those that start like `passing`."""
    frame, skipped = sys._getframe(), (str(__package__), hooks.__name__, *passing)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(skipped):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", ""))
