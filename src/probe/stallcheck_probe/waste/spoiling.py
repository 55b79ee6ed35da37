"""Alters an array or an image in place, and puts it back."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

from .. import batches
from ..hooks import Undo
from . import fingerprints

SLICES = 8
_MAX_BYTES = 256 << 20
_MAX_DEPTH = 3


class Slice(NamedTuple):
    axis: int
    number: int


def shape_of(output: Any) -> tuple[int, ...]:
    return (output.height, output.width) if fingerprints.is_image(output) else batches.shape_of(output)


def outputs_in(result: object) -> list[Any]:
    """Empty unless they are all alike and can all be altered, since the time must be theirs in equal parts."""
    found = _leaves(result, 0)
    sizes = [math.prod(shape_of(each)) for each in found]
    are_alike = found and 0 < max(sizes) <= 4 * min(sizes)
    return found if are_alike and all(map(_is_private, found)) else []


def spoil(output: Any, part: Slice | None) -> Undo:
    """Mirrors the values within their range, so that indices stay valid. Raises if that would change nothing."""
    if fingerprints.is_image(output):
        return _spoil_image(output)
    view = output[(slice(None),) * part.axis + (_span(output.shape[part.axis], part),)] if part else output
    before = view.clone() if batches.is_tensor(view) else view.copy()
    low, high = output.min(), output.max()
    mirrored = ~before if "bool" in str(output.dtype) else low + (high - before)
    if not (mirrored != before).any():
        raise ValueError("it has only one value")
    view[...] = mirrored
    return lambda: view.__setitem__(..., before)


def _spoil_image(image: Any) -> Undo:
    before = image.copy()
    image.paste(before.point(lambda value: 255 - value))
    return lambda: image.paste(before)


def _span(length: int, part: Slice) -> slice:
    return slice(length * part.number // SLICES, length * (part.number + 1) // SLICES)


def _leaves(value: Any, depth: int) -> list[Any]:
    if fingerprints.is_image(value) or (batches.is_array(value) and batches.shape_of(value)):
        return [value]
    if isinstance(value, (list, tuple, dict)) and depth < _MAX_DEPTH:
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _leaves(item, depth + 1)]
    return []


def _is_private(output: Any) -> bool:
    """Whether its memory is this process's own, and no mapping of a file."""
    if fingerprints.is_image(output):
        return fingerprints.is_decoded(output) and output.mode in ("L", "RGB", "RGBA")
    if batches.bytes_of(output) > _MAX_BYTES:
        return False
    if batches.is_tensor(output):
        is_plain = output.device.type == "cpu" and output.layout == sys.modules["torch"].strided
        return bool(is_plain and not output.requires_grad and output.untyped_storage().resizable())
    owner, array = output, getattr(sys.modules.get("numpy"), "ndarray", None)
    while type(owner) is array and owner.base is not None:
        owner = owner.base
    return type(owner) is array and owner.flags.owndata and output.flags.writeable
