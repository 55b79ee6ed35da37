"""Finds the padding in a batch of sequences: `Padding` in `src/recording/step.rs`."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from .. import batches, pytorch

# Shorter rows are more likely columns of a table.
_SHORTEST = 16
# Of a row's own values, those that may equal the padding. With more, the row is sparse and not padded.
_MOST_INSIDE = 0.02


class Padding(NamedTuple):
    share: float
    width: int
    longest: int
    on_left: bool


def find(batch: object) -> Padding | None:
    """In the largest tensor that has any, along its second axis."""
    tensors = [each for each in batches.arrays_in(batch) if batches.is_tensor(each) and not each.is_sparse]
    rows = [each for each in tensors if len(batches.shape_of(each)) in (2, 3) and each.shape[1] >= _SHORTEST]
    for tensor in sorted(rows, key=lambda each: -each.numel())[:4]:
        found = [padding for on_left in (False, True) if (padding := _in(tensor.detach(), on_left))]
        if found:
            return max(found)
    return None


def _in(tensor: pytorch.Tensor, on_left: bool) -> Padding | None:
    tensor = tensor.flip(1) if on_left else tensor
    filler = 0 if tensor.is_floating_point() else tensor[:, -1].flatten().mode().values
    is_filler = tensor == filler if tensor.dim() == 2 else (tensor == filler).all(2)
    padded = is_filler.flip(1).int().cumprod(1).sum(1)
    rows, width = is_filler.shape
    total = int(padded.sum())
    if not 0 < total < rows * width or int(is_filler.sum()) - total > _MOST_INSIDE * (rows * width - total):
        return None
    # A mask has only two values, and either could pass for the padding.
    if len(tensor[int(padded.argmin())].unique()) < 3:
        return None
    return Padding(total / (rows * width), width, width - int(padded.min()), on_left)


class Trimmer:
    """Cuts each batch to its longest sequence."""

    def __init__(self) -> None:
        self._last: Padding | None = None

    def __call__(self, batch: object) -> object:
        found = self._last = find(batch)
        if not found:
            return batch
        start = found.width - found.longest if found.on_left else 0
        return _on_axis_of(batch, found.width, lambda each: each.narrow(1, start, found.longest).contiguous())

    def pad_again(self, inputs: object) -> Any:
        """For a model that turns out to need the whole width."""
        found = self._last
        if not found:
            return inputs
        missing = (found.width - found.longest, 0) if found.on_left else (0, found.width - found.longest)
        pad = sys.modules["torch"].nn.functional.pad
        return _on_axis_of(inputs, found.longest, lambda each: pad(each, (0, 0) * (each.dim() - 2) + missing))


def _on_axis_of(batch: object, length: int, edit: Any) -> Any:
    def leaf(array: Any) -> Any:
        return edit(array) if batches.is_tensor(array) and batches.shape_of(array)[1:2] == (length,) else array

    return batches.rebuild(batch, leaf)
