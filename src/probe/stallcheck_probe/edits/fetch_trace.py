"""Follows a few fetches line by line through the user's code: what each line takes, draws, reads and leaves."""

from __future__ import annotations

import ast
import collections
import contextlib
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from .. import batches, frames, guard, messages
from ..process import process
from ..state import generators, watch
from ..supplied import sample_cache
from . import sources
from .sources import Source

_SAMPLES = 4
# Seconds. Of slower samples, one has to do.
_SLOW_SAMPLE = 0.4
# A line is looked at closely this often in each call. A look takes some 200 microseconds.
_CLOSE_LOOKS = 2
_MOST_SECONDS = 3.0


@dataclass
class Line:
    seconds: float = 0.0
    draws: bool = False
    reads_file: bool = False
    #: When it last ended, and the bytes of each variable then.
    left: tuple[float, dict[str, int]] = (0.0, {})


@dataclass
class Function:
    source: Source
    node: ast.FunctionDef
    code: CodeType
    lines: dict[int, Line] = field(default_factory=lambda: collections.defaultdict(Line))
    calls: int = 0
    is_in_collate: bool = False
    #: The words on the user's lines that led to it.
    called_with: set[str] = field(default_factory=set)
    returned_bytes: int = 0
    #: Its globals, and its variables at the end of its last call.
    names: dict[str, Any] = field(default_factory=dict)

    def lines_of(self, *nodes: ast.AST) -> list[Line]:
        first, last = getattr(nodes[0], "lineno", 0), getattr(nodes[-1], "end_lineno", 0)
        return [line for number, line in self.lines.items() if first <= number <= last]

    def place(self, node: ast.AST) -> messages.Place:
        return {**frames.place_of(self.code), "line": getattr(node, "lineno", 0)}


class FetchTrace:
    """Times are for all of `indices` together."""

    def __init__(self, loader: Any) -> None:
        self.loader, self.reached = loader, watch.graph_of(loader)
        self._own = [generators.of(each.value, each.path) for each in self.reached.generators()]
        length = len(loader.dataset)
        self.indices = list(dict.fromkeys((length // 3 + step * 7919) % length for step in range(_SAMPLES)))
        self.batch_size: int = loader.batch_size or getattr(loader.batch_sampler, "batch_size", 1)
        self.functions: dict[CodeType, Function | None] = {}
        #: By id, each Compose with the arguments and the keywords of one call.
        self.composes: dict[int, tuple[Any, tuple[Any, ...], dict[str, Any]]] = {}
        #: The dataset whose samples torchvision's own `DatasetFolder.__getitem__` makes.
        self.image_folder: Any = None
        self._overhead, self._files, self._is_collating = 0.0, 0, False
        self._watch = watch.Watch(loader)
        self.indices, others = self.indices[:1], self.indices[1:]
        self.fetch(0)  # The first fetch imports and opens things.
        self.indices += others if self.fetch(0)[1] < _SLOW_SAMPLE else []
        samples = self.fetch(0)[0]
        self.seconds = self.fetch(1)[1]
        batch = (samples * self.batch_size)[: self.batch_size] if loader._auto_collation else samples[0]
        with self.seeded(0):
            began = perf_counter()
            loader.collate_fn(batch)
        self.batch_seconds = perf_counter() - began + self.for_a_batch(self.seconds)
        with self._tracing():
            self.fetch(2)
            self._is_collating = True
            with self.seeded(2):
                loader.collate_fn(batch)

    def for_a_batch(self, seconds: float) -> float:
        return seconds * self.batch_size / len(self.indices)

    def own_functions(self) -> list[Function]:
        return [each for each in self.functions.values() if each]

    @contextlib.contextmanager
    def seeded(self, *key: object) -> Iterator[None]:
        drawing = [*generators.of_process(), *self._own]
        with generators.kept(drawing):
            generators.seed_all(drawing, *key)
            yield

    def fetch(self, seed: int) -> tuple[list[Any], float]:
        process.fetches += 1
        with self.seeded(seed):
            began = perf_counter()
            return [self.loader.dataset[index] for index in self.indices], perf_counter() - began

    def close_files(self) -> None:
        """Those that the dataset opens lazily. The next epoch's workers would share them."""
        self._watch.close_opened_since(self.loader)

    def random_state(self) -> object:
        return sample_cache.random_state(), [each.digest() for each in self._own]

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        def count(_: str) -> None:
            self._files += 1

        earlier, on_read, guard.on_read = sys.gettrace(), guard.on_read, count
        self._until = perf_counter() + _MOST_SECONDS + 2 * self.seconds
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)
            guard.on_read = on_read

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        if code.co_name in ("__call__", "forward", "__getitem__") and "torchvision" in code.co_filename:
            owner, *given = (frame.f_locals[name] for name in code.co_varnames[: code.co_argcount + 1][:2])
            if type(owner).__name__ == "Compose":
                self.composes[id(owner)] = (owner, given[0] if code.co_flags & inspect.CO_VARARGS else (given[0],), {})
            elif code.co_filename.endswith("folder.py"):
                self.image_folder = owner
        elif code.co_name == "__call__" and frames.package_of(frame) == "albumentations":
            owner, keywords = frame.f_locals.get("self"), frame.f_locals.get("data", {})
            self.composes.update({id(owner): (owner, (), dict(keywords))} if type(owner).__name__ == "Compose" else {})
        if code not in self.functions:
            is_followed = frames.is_own_file(code.co_filename) and not code.co_flags & frames.GENERATOR_FLAG
            self.functions[code] = function_of(code) if is_followed else None
        function = self.functions[code]
        return self._follow(function, frame) if function and perf_counter() < self._until else None

    def _follow(self, function: Function, frame: FrameType) -> Any:
        function.calls, function.is_in_collate = function.calls + 1, self._is_collating
        for caller in frames.outwards(frame.f_back) if function.calls == 1 else ():
            if self.functions.get(caller.f_code):
                line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
                function.called_with.update(re.findall(r"\w+", line))
        visits: collections.Counter[int] = collections.Counter()
        given, entered = {id(each) for each in frame.f_locals.values()}, perf_counter()
        number, state, files = 0, self.random_state(), self._files
        self._overhead += perf_counter() - entered
        began = perf_counter() - self._overhead

        def on_event(frame: FrameType, event: str, result: object) -> Any:
            nonlocal number, state, files, began
            now, line = perf_counter(), function.lines[number]
            line.seconds += now - self._overhead - began
            line.reads_file |= files != self._files
            visits[number] += 1
            if visits[number] <= _CLOSE_LOOKS or event == "return":
                state, before = self.random_state(), state
                line.draws |= state != before
                made = {name: each for name, each in frame.f_locals.items() if id(each) not in given}
                line.left = (now, {name: size_of(each) for name, each in made.items()})
            if event == "return":
                function.returned_bytes, function.names = size_of(result), {**frame.f_globals, **frame.f_locals}
            number, files = frame.f_lineno, self._files
            frame.f_trace_lines = now < self._until
            self._overhead += perf_counter() - now
            began = perf_counter() - self._overhead
            return on_event

        return on_event


def size_of(value: object) -> int:
    with contextlib.suppress(Exception):  # An object may do anything when it is looked at.
        return batches.census(value)["bytes"]
    return 0


def first_line(node: ast.FunctionDef) -> int:
    """As its code has it."""
    return min([node.lineno, *(each.lineno for each in node.decorator_list)])


def function_of(code: CodeType) -> Function | None:
    source = sources.of(code.co_filename)
    for node in source.nodes if source else ():
        if isinstance(node, ast.FunctionDef) and (node.name, first_line(node)) == (code.co_name, code.co_firstlineno):
            return Function(source, node, code) if source else None
    return None


_traces: dict[int, FetchTrace | None] = {}


def of(loader: Any) -> FetchTrace | None:
    """None where the dataset cannot be indexed from here."""
    if id(loader) not in _traces:
        _traces[id(loader)] = None
        with contextlib.suppress(Exception):  # It is the user's, and may need a worker or other keys.
            _traces[id(loader)] = FetchTrace(loader)
    return _traces[id(loader)]


def forget() -> None:
    while _traces:
        if trace := _traces.popitem()[1]:
            trace.close_files()
