"""Copies tensors to the CPU's memory, since a GPU may have no room for them, and leaves the script's heap as it was.

Copies on the heap would leave a large hole there. A step on the CPU would take its memory from that hole, and not from
the system, and so be faster in a trial than it is in the script.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from .. import batches

_ALIGNMENT = 64


def of(values: Iterable[Any]) -> list[Any]:
    """What is no tensor is kept as it is."""
    torch = sys.modules["torch"]
    found = [each.detach() if batches.is_tensor(each) else each for each in values]
    sizes = [_mapped_bytes(torch, each) for each in found]
    # It is unmapped with the last of the tensors in it.
    memory, offset = mmap.mmap(-1, max(sum(sizes), 1), access=mmap.ACCESS_COPY), 0
    for index, (value, size) in enumerate(zip(found, sizes)):
        if size:
            room = torch.frombuffer(memory, dtype=value.dtype, count=value.numel(), offset=offset)
            found[index], offset = room.view(value.shape).copy_(value), offset + size
        elif batches.is_tensor(value):
            found[index] = value.to("cpu", copy=True)
    return found


def _mapped_bytes(torch: ModuleType, value: Any) -> int:
    """Zero for all but an ordinary tensor on the CPU."""
    if type(value) is not torch.Tensor or value.device.type != "cpu":
        return 0
    if value.layout != torch.strided or value.is_quantized or value.is_nested:
        return 0
    size: int = value.numel() * value.element_size()
    return size + -size % _ALIGNMENT
