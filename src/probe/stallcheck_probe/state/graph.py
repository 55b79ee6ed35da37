"""Everything that a loader's fetch can reach, with a fingerprint of each value."""

from __future__ import annotations

import collections
import contextlib
import functools
import io
import itertools
import operator
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import batches, origins
from . import generators

_MAX_VALUES = 10_000
_MAX_DEPTH = 10
# Of a longer container only the first items are looked into. Its fingerprint covers them all.
_ITEMS = 32
_MAX_ITEMS_HASHED = 2_000_000
_MAX_BYTES_HASHED = 1 << 20
_SCALARS = (str, bytes, int, float, complex, type(None))
_CONTAINERS = (list, tuple, set, frozenset, dict, collections.deque)
# What PyTorch calls on a dataset, and what a dataset calls on its transforms.
_ENTRY_POINTS = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward", "transform", "apply")
# Their objects are made to be shared between processes, or hold nothing of the training's.
_PASSED_OVER = ("multiprocessing", "logging", "threading", "_thread", "pathlib", "re", "tqdm", "typing", "enum")


class Value(NamedTuple):
    #: A Python expression for it, from `dataset`, `collate_fn` or a global name.
    path: str
    #: The last attribute or variable in that.
    name: str
    value: Any
    owner: Any
    #: Whether the user's code, and not a library's, keeps it under that name.
    is_own: bool


class Graph:
    def __init__(self, **roots: object) -> None:
        self.values: dict[str, Value] = {}
        #: The user's functions that a fetch may run, going by the names that they use.
        self.functions: dict[types.CodeType, types.FunctionType] = {}
        self.names: set[str] = set(_ENTRY_POINTS)
        self.classes: dict[type, None] = {}
        self._seen: set[int] = set()
        self._pending = collections.deque((Value(name, name, root, None, False), 0) for name, root in roots.items())
        while self._pending and len(self.values) < _MAX_VALUES:
            self._visit(*self._pending.popleft())
            if not self._pending:
                self.follow_methods()

    def generators(self) -> list[Value]:
        found = (each for each in self.values.values() if generators.kind_of(each.value))
        return list({id(each.value): each for each in reversed(list(found))}.values())[::-1]

    def fingerprints(self) -> dict[str, object]:
        return {path: _fingerprint(each.value) for path, each in self.values.items()}

    def _visit(self, found: Value, depth: int) -> None:
        value, kind = found.value, type(found.value)
        if kind.__module__.partition(".")[0] in _PASSED_OVER:
            return
        self.values[found.path] = found
        if kind in _SCALARS or id(value) in self._seen or depth == _MAX_DEPTH:
            return
        self._seen.add(id(value))
        if not (batches.is_array(value) or is_handle(value) or generators.kind_of(value)):
            with contextlib.suppress(Exception):  # An object may do anything when it is looked at.
                self._pending.extend((part, depth + 1) for part in self._parts(found))

    def _parts(self, found: Value) -> Iterator[Value]:
        value, kind, path = found.value, type(found.value), found.path
        if issubclass(kind, dict):
            for key, item in itertools.islice(dict.items(value), _ITEMS * 8 if len(value) <= _ITEMS * 8 else _ITEMS):
                name = key if isinstance(key, str) and key in self.names and not found.is_own else found.name
                yield found._replace(path=f"{path}[{key!r}]", name=name, value=item, owner=value)
        elif issubclass(kind, (list, tuple)):
            for index, item in enumerate(value[: _ITEMS if len(value) <= _ITEMS else 4]):
                yield found._replace(path=f"{path}[{index}]", value=item, owner=value)
        if kind is types.FunctionType:
            self._add_function(value)
        elif kind is types.MethodType:
            self._add_function(value.__func__)
            yield found._replace(path=f"{path}.__self__", value=value.__self__, owner=value)
        elif kind is functools.partial:
            for name in ("func", "args", "keywords"):
                yield found._replace(path=f"{path}.{name}", value=getattr(value, name), owner=value)
        elif hasattr(kind, "cache_info"):
            self._add_function(value.__wrapped__)
        elif issubclass(kind, types.ModuleType):
            if origins.is_own(vars(value).get("__file__") or "<built-in>"):
                self.classes[value] = None
        elif issubclass(kind, type):
            self._add_class(value)
        elif kind not in _CONTAINERS:
            is_own = self._add_class(kind) or kind.__name__ in ("Namespace", "SimpleNamespace")
            for name, item in batches.attributes(value).items():
                yield Value(f"{path}.{name}", name, item, value, is_own)

    def _add_class(self, kind: type) -> bool:
        own = [base for base in kind.__mro__ if _is_own_class(base)]
        self.classes.update(dict.fromkeys(own))
        return bool(own)

    def follow_methods(self) -> None:
        """And the attributes of classes and modules that the functions so far name."""
        known = -1
        while known != len(self.functions):
            known = len(self.functions)
            for owner in list(self.classes):
                for name, member in list(vars(owner).items()):
                    if name not in self.names or (name.startswith("__") and name not in _ENTRY_POINTS):
                        continue
                    function: Any = member.fget if type(member) is property else member
                    function = function.__func__ if type(function) in (staticmethod, classmethod) else function
                    if type(function) is types.FunctionType:
                        self._add_function(function)
                    elif (path := f"{owner.__name__}.{name}") not in self.values:
                        self._pending.append((Value(path, name, function, owner, True), 1))
        self._pending = collections.deque(each for each in self._pending if _is_followed(each[0].value))

    def _add_function(self, function: object) -> None:
        if type(function) is not types.FunctionType or function.__code__ in self.functions:
            return
        if not origins.is_own(function.__code__.co_filename):
            self._add_function(vars(function).get("__wrapped__"))
            return
        self.functions[function.__code__] = function
        names = set(_names_in(function.__code__))
        self.names |= names | set(function.__code__.co_freevars)
        variables = {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):
                variables[name] = cell.cell_contents
        named = (Value(name, name, value, function.__globals__, True) for name, value in variables.items())
        self._pending.extend((each, 1) for each in named if each.name in _globals_of(function.__code__))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant


@functools.cache
def _globals_of(code: types.CodeType) -> set[str]:
    """With its free variables. `co_names` has the names of attributes too."""
    import dis

    found = {step.argval for step in dis.get_instructions(code) if step.opname.endswith("_GLOBAL")}
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return found.union(code.co_freevars, *map(_globals_of, inner))


def _is_followed(value: object) -> bool:
    return type(value).__module__.partition(".")[0] not in _PASSED_OVER


def _is_own_class(kind: type) -> bool:
    codes = (each.__code__ for each in vars(kind).values() if type(each) is types.FunctionType)
    file = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
    return origins.is_own(file) if file else any(origins.is_own(code.co_filename) for code in codes)


def is_file(value: object) -> bool:
    """An open one that has a position."""
    return issubclass(type(value), io.IOBase) and not issubclass(type(value), (io.BytesIO, io.StringIO))


def is_handle(value: object) -> bool:
    """Whether it only gives access to data that lies elsewhere."""
    kind = type(value)
    return is_file(value) or kind.__name__ in ("mmap", "memmap") or kind.__module__.startswith("h5py.")


def _fingerprint(value: Any) -> object:
    kind = type(value)
    with contextlib.suppress(Exception):
        if kind in _SCALARS:
            return None if value is None else (kind, repr(value) if kind is float else value)
        if generators.kind_of(value):
            return generators.of(value, "").digest()
        if is_file(value):
            return value.tell()
        if is_handle(value):
            return kind
        if batches.is_tensor(value):
            return kind if value.device.type == "cpu" and value.is_shared() else (id(value), value._version)
        if batches.is_array(value):
            is_small = hasattr(kind, "tobytes") and value.nbytes <= _MAX_BYTES_HASHED
            return zlib.crc32(value.tobytes()) if is_small else id(value)
        if issubclass(kind, _CONTAINERS):
            items = dict.values(value) if issubclass(kind, dict) else value
            return len(value), hash(tuple(map(id, itertools.islice(items, _MAX_ITEMS_HASHED))))
        if hasattr(kind, "cache_info"):
            return value.cache_info().currsize
        if hasattr(kind, "__next__"):
            return repr(value), operator.length_hint(value)
    return kind
