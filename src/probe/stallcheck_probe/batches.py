"""Looks into batches of any structure, and copies them."""

from __future__ import annotations

import copy
import enum
import math
import sys
import types
from typing import Any, Callable

from . import messages

_ATOMS = (str, bytes, int, float, complex, type(None), type, enum.Enum, types.ModuleType, types.FunctionType)

# An object in a batch may point at anything, such as its whole data set.
_MAX_DEPTH = 8
_MAX_ITEMS_INSPECTED = 256
_MAX_OBJECTS_COUNTED = 100_000


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    kind = type(value)
    return hasattr(kind, "shape") and hasattr(kind, "dtype")


def attributes(value: object) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", ()))
    for kind in type(value).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(kind) and hasattr(value, name):
                found[name] = getattr(value, name)
    return found


def arrays_in(batch: object) -> list[Any]:
    found: list[Any] = []
    pending, inspected = [batch], 0
    while inspected < min(len(pending), _MAX_ITEMS_INSPECTED):
        value = pending[inspected]
        inspected += 1
        if isinstance(value, _ATOMS):
            continue
        if is_array(value):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            if not (len(value) > 16 and isinstance(value[0], _ATOMS)):
                pending.extend(value[:_MAX_ITEMS_INSPECTED])
        else:
            pending.extend((value if isinstance(value, dict) else attributes(value)).values())
    return found


def census(batch: object) -> messages.Inspection:
    """How many objects a batch is made of, how many of them are tensors, and the bytes that they hold."""
    pending, seen = [batch], set()
    objects = tensors = size = 0
    while pending and objects < _MAX_OBJECTS_COUNTED:
        value = pending.pop()
        objects += 1
        if isinstance(value, _ATOMS):
            size += len(value) if isinstance(value, (str, bytes)) else 8
        elif id(value) not in seen:
            seen.add(id(value))
            if is_array(value):
                tensors += is_tensor(value)
                size += bytes_of(value)
            elif isinstance(value, (list, tuple)):
                pending.extend(value[:_MAX_OBJECTS_COUNTED])
            elif hasattr(type(value), "getbands"):  # A PIL image.
                size += _image_bytes(value)
            else:
                pending.extend((value if isinstance(value, dict) else attributes(value)).values())
    return {"objects": objects + len(pending), "tensors": tensors, "bytes": size + 8 * len(pending)}


def _image_bytes(image: Any) -> int:
    return int(image.width * image.height * len(image.getbands()))


def shape_of(array: Any) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in array.shape)
    except (RuntimeError, TypeError):  # Nested tensors have no one shape.
        return ()


def bytes_of(array: Any) -> int:
    item_bytes = array.element_size() if is_tensor(array) else getattr(array.dtype, "itemsize", 4)
    return math.prod(shape_of(array)) * int(item_bytes)


def rebuild(value: Any, leaf: Callable[[Any], Any], kind: type | None = None, depth: int = 0) -> Any:
    """Copies the containers, and puts each array (or each instance of `kind`) through `leaf`."""
    if isinstance(value, _ATOMS):
        return value
    if isinstance(value, kind) if kind else is_array(value):
        return leaf(value)
    if depth == _MAX_DEPTH:
        return value

    def inner(item: object) -> Any:
        return rebuild(item, leaf, kind, depth + 1)

    if type(value) in (list, tuple):
        return type(value)(map(inner, value))
    if type(value) is dict:
        return {key: inner(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(inner, value)) if hasattr(value, "_fields") else value
    try:
        twin = copy.copy(value)
    except Exception:  # Locks, open files and the like are shared instead.
        return value
    if twin is value:
        return value
    if isinstance(value, dict):
        for key, item in value.items():
            twin[key] = inner(item)
    elif isinstance(value, list):
        twin[:] = map(inner, value)
    own = getattr(twin, "__dict__", {})
    for name, item in attributes(twin).items():
        if name in own:
            own[name] = inner(item)
        else:
            object.__setattr__(twin, name, inner(item))
    return twin
