"""Reaches the modules that a .pth file imported before the guard, and that kept a reference to a file function."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

# The guard itself stands on the originals in these.
_KEEP_ORIGINALS = ("posix", "nt", "_io", os.path.__name__, __name__.partition(".")[0])


def rebind(replaced: Mapping[int, object]) -> None:
    """`replaced` has each replacement under the id of its original."""
    for name, module in list(sys.modules.items()):
        # No `isinstance` or `vars`: a lazy module or proxy would load if asked for its attributes.
        if issubclass(type(module), ModuleType) and name.partition(".")[0] not in _KEEP_ORIGINALS:
            namespace = object.__getattribute__(module, "__dict__")
            namespace.update(_rebound(namespace, replaced))
            classes = [item for item in namespace.values() if issubclass(type(item), type)]
            for owner in (item for item in classes if vars(item).get("__module__") == name):
                for member, replacement in _rebound(vars(owner), replaced).items():
                    setattr(owner, member, replacement)


def _rebound(members: Mapping[str, Any], replaced: Mapping[int, object]) -> dict[str, object]:
    """The members to replace. Default arguments are replaced on the way."""
    found = {}
    for name, value in list(members.items()):
        function = value.__func__ if type(value) in (staticmethod, classmethod) else value
        if id(function) in replaced:
            found[name] = replaced[id(function)]
        elif type(function) is FunctionType:
            _rebind_defaults(function, replaced)
            # Under a decorator such as `contextmanager`.
            if type(inner := getattr(function, "__wrapped__", None)) is FunctionType:
                _rebind_defaults(inner, replaced)
    return found


def _rebind_defaults(function: FunctionType, replaced: Mapping[int, object]) -> None:
    """Clean-up code writes `unlink=os.unlink`, so as to still have it while Python shuts down."""
    defaults, by_name = function.__defaults__ or (), function.__kwdefaults__ or {}
    if any(id(value) in replaced for value in defaults):
        function.__defaults__ = tuple(replaced.get(id(value), value) for value in defaults)
    if any(id(value) in replaced for value in by_name.values()):
        function.__kwdefaults__ = {name: replaced.get(id(value), value) for name, value in by_name.items()}
