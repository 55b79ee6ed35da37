"""Keeps batches and replays them as if they were new."""

from __future__ import annotations

import collections
import contextlib
import math
from time import perf_counter
from typing import Any, Callable

from .. import batches, messages
from . import hazards, padding

MAX_BYTES = 512 << 20
MAX_BATCHES = 256
# Copying a batch must not slow the full step by more than this.
MAX_COPY_SHARE = 0.005
# Below this, a copy at every replay takes less time than finding out whether one is needed.
SMALL_BYTES = 256 << 10
PADDINGS_KEPT = 4


def _copy(array: Any) -> Any:
    if batches.is_tensor(array):
        twin = array.detach().clone()
        if array.device.type == "cpu" and not array.is_sparse and array.is_pinned():
            twin = twin.pin_memory()
        return twin.requires_grad_() if array.requires_grad else twin
    # Other libraries' device arrays cannot be changed in place.
    return array.copy(order="K") if hasattr(array, "__array_interface__") else array


def _rows(shapes: list[tuple[int, ...]]) -> int | None:
    return shapes[0][0] if shapes and shapes[0] else None


class _Kept:
    """One array of a batch. The loop only ever gets copies, so its edits never add up."""

    def __init__(self, array: Any) -> None:
        self.pristine = _copy(array)
        self.lent: Any = None
        self.version = 0
        self.reusable = (
            batches.is_tensor(array)
            and batches.bytes_of(array) > SMALL_BYTES
            and not (array.is_sparse or array.requires_grad or array.is_inference())
        )

    def lend(self) -> Any:
        if not self.reusable:
            return _copy(self.pristine)
        if self.lent is None or self._was_edited():
            self.lent = _copy(self.pristine)
            self.version = self.lent._version
        return self.lent.detach()

    def _was_edited(self) -> bool:
        if self.lent._version != self.version:
            return True
        if self.lent.device.type != "cpu":
            return False
        # Edits through `.numpy()` or `.data` leave the version alone, so look at some values too.
        count = min(self.lent.numel(), 509)
        layout = ((count,), (self.lent.numel() // count,))
        return not self.lent.as_strided(*layout).equal(self.pristine.as_strided(*layout))


class Ring:
    """One batch while shapes are fixed; the latest batches that fit once they vary."""

    def __init__(self) -> None:
        self.kept: collections.deque[tuple[Any, int, int | None]] = collections.deque()
        self.shapes_seen: set[int] = set()
        self.first_shapes: list[tuple[int, ...]] = []
        self.varies = False
        self.largest_shape: tuple[int, ...] = ()
        self.batch_bytes = 0
        self.is_on_gpu = False
        self.began = perf_counter()
        self.copy_seconds = 0.0
        self.position = 0
        #: While set, each replay is of the same batch.
        self.stands_still = False
        #: Gets each real batch while calls are compared.
        self.on_offer: Callable[[object], object] | None = None
        self.trimmer: padding.Trimmer | None = None
        #: Of the first few batches that were kept.
        self.paddings: list[padding.Padding | None] = []

    def offer(self, batch: object) -> tuple[int | None, bool]:
        """Keeps the batch if it is needed. Returns its first dimension, and whether its shapes are new."""
        if self.on_offer:
            self.on_offer(batch)
        arrays = batches.arrays_in(batch)
        shapes = [batches.shape_of(array) for array in arrays]
        rows = _rows(shapes)
        signature = hash(tuple(shapes))
        is_new = signature not in self.shapes_seen
        if is_new and len(self.shapes_seen) < 100_000:
            self.shapes_seen.add(signature)
        if not self.kept:
            self.first_shapes, self.is_on_gpu = shapes, hazards.is_on_gpu(arrays)
            self.largest_shape = max(shapes, key=math.prod, default=())
            self.batch_bytes = sum(map(batches.bytes_of, arrays))
        elif is_new and not self._is_last_of_epoch(shapes):
            self.varies = True
        affordable = len(self.kept) < 4 or self.copy_seconds < MAX_COPY_SHARE * (perf_counter() - self.began)
        if not self.kept or (self.varies and affordable):
            self._keep(batch, sum(map(batches.bytes_of, arrays)), rows)
        return rows, is_new

    @staticmethod
    def rows_of(batch: object) -> int | None:
        return _rows([batches.shape_of(array) for array in batches.arrays_in(batch)[:1]])

    def _is_last_of_epoch(self, shapes: list[tuple[int, ...]]) -> bool:
        pairs = zip(shapes, self.first_shapes)
        return len(shapes) == len(self.first_shapes) and all(a[1:] == b[1:] and a[:1] <= b[:1] for a, b in pairs)

    def _keep(self, batch: object, size: int, rows: int | None) -> None:
        began = perf_counter()
        if len(self.paddings) < PADDINGS_KEPT:
            self.paddings.append(None)
            with contextlib.suppress(Exception):  # Not every kind of tensor can be compared.
                self.paddings[-1] = padding.find(batch)
        self.kept.append((batches.rebuild(batch, _Kept), size, rows))
        # Each is held twice: pristine and lent.
        while len(self.kept) > MAX_BATCHES or (len(self.kept) > 1 and 2 * sum(k[1] for k in self.kept) > MAX_BYTES):
            self.kept.popleft()
        self.copy_seconds += perf_counter() - began

    def replay(self) -> tuple[Any, int | None]:
        self.position = (self.position + (not self.stands_still)) % len(self.kept)
        template, _, rows = self.kept[-1 - self.position]
        batch = batches.rebuild(template, _Kept.lend, _Kept)
        return self.trimmer(batch) if self.trimmer else batch, rows

    def padding_facts(self) -> messages.Padding | None:
        found = [each for each in self.paddings if each]
        if 2 * len(found) <= len(self.paddings):
            return None
        share, width, longest, _ = (sum(values) / len(found) for values in zip(*found))
        return {"share": share, "width": width, "longest": longest}
