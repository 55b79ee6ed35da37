"""An epoch of Keras' `fit`, which counts its steps itself and may keep one iterator for several epochs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from time import perf_counter
from typing import Any, Callable

from .. import frames
from ..loaders.source import Epoch
from ..process import process
from .keras_sources import KerasSource

# tf.data sizes its buffers itself. A batch that takes longer than this was not in one.
_READY_WITHIN = 0.002
_MOST_BUFFERED = 256


class Batches:
    """The iterator that `fit` gets. `owner` is its `EpochIterator`."""

    def __init__(self, source: KerasSource, owner: Any, iterator: object) -> None:
        self.owner, self.iterator = owner, iterator
        self._epoch = source.epoch = KerasEpoch(source, owner.steps_per_epoch or owner.data_adapter.num_batches)

    def __iter__(self) -> Batches:
        return self

    def __next__(self) -> Any:
        return process.conductor.fetch(self._epoch, self)


class KerasEpoch(Epoch):
    source: KerasSource

    def __init__(self, source: KerasSource, length: int | None) -> None:
        super().__init__(source, perf_counter(), 0.0, length)

    def fetch(self, iterator: Batches) -> Any:
        return self.source.fetch(iterator.iterator)

    def discard(self, fetch: Callable[[], object], count: int) -> None:
        if not self.source.buffers_in_tensorflow:
            return super().discard(fetch, count)
        with contextlib.suppress(StopIteration):
            for _ in range(_MOST_BUFFERED):
                began = perf_counter()
                fetch()
                if perf_counter() - began > _READY_WITHIN:
                    break

    @contextlib.contextmanager
    def draining(self) -> Iterator[None]:
        self.source.is_alone = True
        try:
            yield
        finally:
            self.source.is_alone = False

    def again(self, iterator: Batches) -> Batches:
        owner = iterator.owner
        owner.data_adapter.on_epoch_end()
        owner.data_adapter.on_epoch_begin()
        iterator.iterator = owner._current_iterator = iter(owner._get_iterator())
        return iterator

    def run_out(self, iterator: Batches) -> bool:
        self.source.run_out()
        return False

    def outlook(self) -> str | None:
        """`fit` takes a StopIteration for the epoch's end on every backend."""
        for frame in frames.outwards(sys._getframe()):
            names = frame.f_locals if frame.f_code.co_name == "fit" else {}
            if "epoch_iterator" in names and "epoch" in names:
                return "safe" if names["epoch"] + 1 < names["epochs"] else "unknown"
        return "unknown"
