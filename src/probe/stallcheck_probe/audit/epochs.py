"""One pass over a DataLoader, cut short: `Epoch` in `src/recording/audit.rs`."""

from __future__ import annotations

import contextlib
import json
import sys
import weakref
import zlib
from time import perf_counter
from typing import Any

from .. import batches, pytorch
from ..loaders.ring import Ring
from ..state import generators, offsets, sketch
from ..state.graph import Graph
from .fetches import Order
from .seeds import Stream

#: With up to this many workers, each has made one.
BATCHES = 4
# Counting the rest of an epoch stops at this many samples, or after these seconds.
_COUNTING = (3_000_000, 2.0)
# The batches of a stream that are compared for repeats.
_STREAM_BATCHES = 64


class Epoch:
    def __init__(self, loader: pytorch.DataLoader, iterator: Any, number: int, revisits: object) -> None:
        """`revisits` takes the place of its first batch's indices, so that a cache has its turn."""
        self.number, self._revisits = number, revisits
        self.iterator = weakref.ref(iterator)
        self.is_stream = is_stream(loader)
        self.trains = self.has_ended = False
        self.delivered = self.updates = 0
        self.first_indices: Any = None
        self.batches: list[dict[str, Any]] = []
        self.loader, self._ordered = loader, 0
        self._indices: list[Any] = []
        self._sampler: Any = None
        self._is_counted = False
        self._count: dict[str, Any] | None = None
        self._offsets = offsets.of_files_being_read() if loader.num_workers else {}
        self._shared_files: list[str] = []
        reached = Graph(sampler=loader._index_sampler if not self.is_stream else None)
        self._stream = Stream([generators.of(each.value, "sampler") for each in reached.generators()], "order", number)

    def next_order(self) -> Order:
        with self._stream.drawing():
            self._sampler = self._sampler or iter(self.loader._index_sampler)
            indices = next(self._sampler)
        self._note(indices)
        if not self._ordered:
            self.first_indices = indices
            indices = indices if self._revisits is None else self._revisits
        self._ordered += 1
        return Order(indices, (self.number, self._ordered))

    def _note(self, indices: Any) -> None:
        if not self.is_stream:
            listed = indices.tolist() if batches.is_array(indices) else indices
            self._indices += listed if isinstance(listed, list) else [listed]

    def met(self) -> set[int]:
        return {each for each in self._indices[: 4096 if self._is_counted else None] if isinstance(each, int)}

    def deliver(self, batch: object, notes: str) -> None:
        self.delivered += 1
        if self.delivered <= BATCHES:
            self.batches.append({"fields": sketch.fields(batch), "tickets": json.loads(notes)["tickets"]})
            self._shared_files += offsets.moved_since(self._offsets) if self._offsets else []

    def count_the_rest(self) -> None:
        """The sampler says what the whole epoch would have held."""
        if self._is_counted or self.is_stream or not self._sampler:
            return
        self._is_counted, until = True, perf_counter() + _COUNTING[1]
        with self._stream.drawing():
            for indices in self._sampler:
                self._note(indices)
                if len(self._indices) > _COUNTING[0] or perf_counter() > until:
                    return
        distinct = {each if isinstance(each, int) else zlib.crc32(repr(each).encode()) for each in self._indices}
        digest = hash(frozenset(distinct)) % 2**32
        self._count = {"samples": len(self._indices), "distinct": len(distinct), "digest": digest}

    def transcript(self) -> dict[str, Any]:
        return {
            "trains": self.trains,
            "batches": self.batches,
            "count": self._count,
            "order_tickets": self._stream.tickets(set()),
            "shared_files": sorted(set(self._shared_files)),
        }


class StreamCount:
    """A stream has no indices to count. So it is read once more, by all its workers and with no training."""

    def __init__(self) -> None:
        self._firsts: dict[int, object] = {}
        self._rows: dict[str, list[float]] = {}
        self._tickets: list[dict[str, int]] = []
        self._samples = self._batches = 0

    def next_order(self, indices: object) -> Order:
        return Order(indices, (-1, 0), seeds_only_first=True)

    def deliver(self, batch: object, notes: str) -> None:
        noted = json.loads(notes)
        self._samples += Ring.rows_of(batch) or 1
        self._batches += 1
        if noted["is_first"]:
            self._firsts[noted["worker"]] = sketch.fields(batch)
            self._tickets.append(noted["tickets"])
        elif self._batches <= _STREAM_BATCHES:
            for name, leaf in sketch.leaves(batch):
                is_text = isinstance(leaf, list)
                rows = (
                    [zlib.crc32(text.encode(errors="replace")) for text in leaf]
                    if is_text
                    else sketch.row_checksums(leaf)
                )
                self._rows.setdefault(name, []).extend(rows)

    def read(self, iterator: Any, workers: int) -> dict[str, Any]:
        """`StreamCount` in `src/recording/audit.rs`."""
        has_ended, until = True, None
        with contextlib.suppress(StopIteration):
            while has_ended:
                next(iterator)
                until = until or perf_counter() + _COUNTING[1]
                has_ended = self._batches < 3 * max(workers, BATCHES) or perf_counter() < until
        firsts = list(self._firsts.values())
        return {
            "samples": self._samples,
            "has_ended": has_ended,
            "workers_start_alike": any(one == other for at, one in enumerate(firsts) for other in firsts[:at]),
            "tickets": self._tickets,
            "rows": self._rows,
        }


def is_stream(loader: pytorch.DataLoader) -> bool:
    return bool(loader._dataset_kind == sys.modules["torch.utils.data.dataloader"]._DatasetKind.Iterable)
