"""Puts the function, generator, method or iterator class that `--loader` names under the conductor."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Iterator
from time import perf_counter
from types import FrameType, ModuleType
from typing import Any, Callable

from .. import conductor, frames, imports, link
from .source import Epoch, Source

_GENERATOR_FLAG = 0x20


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
    wrapper: Any = _Named(name, target).wrapper()
    declared = next((vars(k)[attribute] for k in getattr(owner, "__mro__", ()) if attribute in vars(k)), None)
    setattr(owner, attribute, staticmethod(wrapper) if isinstance(declared, (staticmethod, classmethod)) else wrapper)


class _Call(Epoch):
    """A function that returns a batch. Its `iterator` is the call itself."""

    def fetch(self, iterator: Any) -> Any:
        return iterator()

    def again(self, iterator: Any) -> Any:
        return iterator


class _Stream(Epoch):
    """A function that returns an iterator of batches."""

    start: Callable[[], Any]

    def again(self, iterator: Any) -> Any:
        return iter(self.start())


class _Named:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        code = getattr(function, "__code__", None)
        self.place = code and {"file": code.co_filename, "line": code.co_firstlineno, "function": code.co_name}
        self.streams = bool(code and code.co_flags & _GENERATOR_FLAG) or getattr(function, "__name__", "") == "__iter__"
        # Training and validation may share the function, but call it from different lines.
        self.sources: dict[int, Source] = {}
        self.calls: dict[Source, _Call] = {}
        self.lock = threading.Lock()

    def wrapper(self) -> Callable[..., Any]:
        @functools.wraps(self.function)
        def loader(*arguments: Any, **keywords: Any) -> Any:
            call = functools.partial(self.function, *arguments, **keywords)
            if conductor.current.busy():
                return call()
            source = self.sources.setdefault(frames.way_here(), Source(self.name, self.place))
            began = perf_counter()
            if self.streams:
                return self._stream(source, call, call(), began)
            epoch = self.calls.get(source)
            if epoch is None or epoch.finished:
                epoch = self.calls[source] = _Call(source, began, 0.0, None)
            result = self._fetch(epoch, call)
            if hasattr(type(result), "__next__"):
                self.streams = True
                return self._stream(source, call, result, began)
            return result

        return loader

    def _stream(self, source: Source, start: Callable[[], Any], iterator: Any, began: float) -> Iterator[Any]:
        epoch = _Stream(source, began, perf_counter() - began, None)
        epoch.start = start

        def batches() -> Iterator[Any]:
            while True:
                try:
                    batch = self._fetch(epoch, iterator)
                except StopIteration:
                    return
                yield batch

        return batches()

    def _fetch(self, epoch: Epoch, iterator: Any) -> Any:
        if not self.lock.acquire(blocking=False):
            link.fail("usage", f"--loader {self.name} runs in several threads; name what the loop itself calls")
        try:
            return conductor.current.fetch(epoch, iterator, named=True)
        finally:
            self.lock.release()
