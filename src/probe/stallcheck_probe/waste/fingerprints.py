"""Boils a call's inputs or its result down to one number, without running any of the user's code."""

from __future__ import annotations

import collections
import enum
import io
import os
import sys
import types
import zlib
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any, NamedTuple

from .. import batches
from ..state import sketch

_MAX_VALUES = 1500
_MAX_DEPTH = 12
# A longer container is judged by its length and by this many items, unless they are all numbers or strings.
_ITEMS = 24
_MAX_PLAIN_ITEMS = 20_000
# A larger input is likely to be the whole dataset, and stands for itself.
_MAX_INPUT_BYTES = 8 << 20
_MAX_RESULT_BYTES = 64 << 20
# With this many different values, two arrays are not equal by chance, as two empty masks are.
_DETAILED = 8
_PLAIN = (str, bytes, int, float, complex, bool, type(None))
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, enum.Enum)
_CONTAINERS = (list, tuple, set, frozenset, collections.deque)


class Fingerprint(NamedTuple):
    value: int
    #: False where a part could only be told by its identity or its type.
    is_exact: bool
    #: False for a mere status, and for what depends on weights that are trained.
    is_data: bool
    is_detailed: bool


def of_inputs(values: Iterable[object], kept: dict[int, object]) -> Fingerprint:
    """Objects count by identity, and go into `kept` so that no later one gets their address."""
    return _Walk(kept).finish(tuple(values))


def of_result(value: object) -> Fingerprint:
    return _Walk(None).finish(value)


def counters(owner: object) -> list[object]:
    """The whole numbers among an object's attributes."""
    return [value for value in getattr(owner, "__dict__", {}).values() if type(value) is int]


def is_image(value: object) -> bool:
    return hasattr(type(value), "getbands")


def is_decoded(image: Any) -> bool:
    return any(vars(image).get(name) is not None for name in ("im", "_im"))


class _Walk:
    def __init__(self, kept: dict[int, object] | None) -> None:
        self._kept, self._left = kept, _MAX_VALUES
        self._seen: set[int] = set()
        self._is_exact, self._has_data, self._trains, self._is_detailed = True, False, False, False

    def finish(self, value: object) -> Fingerprint:
        digest = hash(self._visit(value, 0))
        return Fingerprint(digest, self._is_exact, self._has_data and not self._trains, self._is_detailed)

    def _visit(self, value: Any, depth: int) -> object:
        kind = type(value)
        self._left -= 1
        if kind in _PLAIN:
            self._has_data |= bool(value) and kind is not bool
            return value if kind in (str, bytes) else repr(value)
        if issubclass(kind, _CODE):
            return id(value)
        if self._left < 0 or depth > _MAX_DEPTH:
            return self._unread(value)
        if batches.is_tensor(value) or (batches.is_array(value) and hasattr(kind, "tobytes")):
            return self._array(value)
        if issubclass(kind, dict):
            return self._items(dict.keys(value), depth), self._items(dict.values(value), depth)
        if issubclass(kind, _CONTAINERS):
            return self._items(value, depth)
        if issubclass(kind, os.PathLike) or kind.__name__ in ("slice", "range", "dtype", "device"):
            return repr(value)
        if issubclass(kind, io.IOBase) and self._kept is not None and isinstance(getattr(value, "name", 0), str):
            return value.name, value.closed or not value.seekable() or getattr(value, "buffer", value).tell()
        if is_image(value):
            self._has_data = True
            return (value.size, zlib.crc32(value.tobytes())) if is_decoded(value) else self._lazy_image(value)
        if self._kept is None and kind.__module__.startswith("pandas") and hasattr(kind, "iloc"):
            return value.shape, self._visit(value.iloc[:: len(value) // _ITEMS + 1].to_numpy().tolist(), depth + 1)
        return self._object(value, depth)

    def _lazy_image(self, image: Any) -> object:
        return getattr(image, "filename", None) or self._unread(image)

    def _object(self, value: object, depth: int) -> object:
        is_record = hasattr(type(value), "__dataclass_fields__")
        fields = batches.attributes(value) if self._kept is None or is_record else None
        if not fields:
            self._has_data = True
            return self._unread(value)
        if id(value) in self._seen:
            return type(value).__name__
        self._seen.add(id(value))
        return self._items(fields.values(), depth)

    def _unread(self, value: object) -> object:
        self._is_exact = False
        if self._kept is None:
            return type(value).__name__
        self._kept[id(value)] = value
        return id(value)

    def _items(self, items: Collection[object], depth: int) -> object:
        if _ITEMS < len(items) <= _MAX_PLAIN_ITEMS and set(map(type, items)).issubset(_PLAIN):
            self._has_data = True
            return hash(tuple(items))
        stride = len(items) // (_ITEMS + 1) + 1
        some = items[::stride] if isinstance(items, (list, tuple)) else islice(items, 0, None, stride)
        return len(items), *(self._visit(item, depth + 1) for item in some)

    def _array(self, array: Any) -> object:
        self._has_data = True
        is_tensor, shape = batches.is_tensor(array), batches.shape_of(array)
        self._trains |= is_tensor and array.grad_fn is not None
        if batches.bytes_of(array) > (_MAX_RESULT_BYTES if self._kept is None else _MAX_INPUT_BYTES):
            return shape, self._unread(array)
        if is_tensor:
            flat = sketch.plain(array).cpu().contiguous().reshape(-1)
            content = flat.view(sys.modules["torch"].uint8).numpy()
        elif array.dtype.hasobject:
            return shape, self._items(array.reshape(-1).tolist(), _MAX_DEPTH // 2)
        else:
            flat = array.reshape(-1)
            content = flat.tobytes()
        self._is_detailed = self._is_detailed or len(set(flat[:: len(flat) // 61 | 1].tolist())) >= _DETAILED
        return shape, zlib.crc32(content)
