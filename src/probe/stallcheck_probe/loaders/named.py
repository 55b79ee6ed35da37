"""Puts the function, generator, method or iterator class that `--loader` names under the conductor."""

from __future__ import annotations

import sys
from types import FrameType, ModuleType
from typing import Any, Callable

from .. import frames, imports, link
from .custom_loader import LoaderHook


def install(name: str) -> None:
    module_name, _, path = name.rpartition(":")
    module_name = module_name.removesuffix(".py")

    def patch(module: ModuleType) -> None:
        _patch(name, module, path)

    if module_name not in ("", "__main__"):
        imports.after_import(module_name, patch)
    _when_script_defines(path.partition(".")[0], module_name, patch)


def _when_script_defines(global_name: str, module_name: str, patch: Callable[[ModuleType], None]) -> None:
    """No import hook sees the script itself, so follow its top-level lines until the name exists."""

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") != "__main__":
            return None
        stem = frame.f_code.co_filename.replace("\\", "/").rpartition("/")[2].removesuffix(".py")
        if module_name.rpartition(".")[2] in ("", "__main__", stem):
            return on_line
        sys.settrace(None)
        return None

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        if global_name not in frame.f_globals:
            return on_line
        sys.settrace(None)
        frame.f_trace = None
        patch(sys.modules["__main__"])
        return None

    sys.settrace(on_call)


def _patch(name: str, module: ModuleType, path: str) -> None:
    owner: Any = None
    target: Any = module
    for attribute in path.split("."):
        if not hasattr(target, attribute):
            link.fail("usage", f"--loader {name}: {getattr(target, '__name__', target)} has no {attribute!r}")
        owner, target = target, getattr(target, attribute)
    if isinstance(target, type):
        methods = [method for method in ("__next__", "__iter__", "__getitem__", "__call__") if method in dir(target)]
        if not methods:
            link.fail("usage", f"--loader {name}: this class is no iterator; name its method, as in {name}.next_batch")
        owner, attribute, target = target, methods[0], getattr(target, methods[0])
    if not callable(target):
        link.fail("usage", f"--loader {name}: this is a {type(target).__name__}; name the function or class behind it")
    code = getattr(target, "__code__", None)
    place = code and frames.at(code.co_filename, code.co_firstlineno, code.co_name)
    wrapper: Any = LoaderHook(name, place, named=True).wrap(target)
    declared = next((vars(k)[attribute] for k in getattr(owner, "__mro__", ()) if attribute in vars(k)), None)
    setattr(owner, attribute, staticmethod(wrapper) if isinstance(declared, (staticmethod, classmethod)) else wrapper)
