"""Compares the rows that frozen modules take and give: `FrozenModule` in `src/recording/waste.rs`."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from .. import batches, frames, hooks, messages, pytorch
from ..hooks import Around
from ..state import generators, sketch
from ..step import devices
from . import fingerprints

# Of each row. Different samples agree in so many values only if they are nearly empty, and then their results differ.
_INPUT_VALUES, _RESULT_VALUES = 509, 16
_MAX_ROWS = 256
# A row's result depends a little on its place in the batch, most of all in 16 bits.
_TOLERANCE = 0.02
# The first calls of a model that is frozen in many small parts show that none is worth naming.
_MAX_MODULES = 32


class _Tally:
    def __init__(self, module: pytorch.Module) -> None:
        self.module, self.place, self.weights = module, frames.own_caller(), _weights(module)
        self.seconds, self.rows, self.conflicts = 0.0, 0, 0
        self.result_of: dict[int, list[float]] = {}
        self.draws, self.takes_batch, self.is_comparable = False, True, True


class FrozenModules:
    def __init__(self) -> None:
        self._torch, self._thread_id = sys.modules["torch"], threading.get_ident()
        self._tallies: dict[tuple[int, int], _Tally] = {}
        self._is_inside = False
        self._batch: list[pytorch.Tensor] = []
        #: Seconds that the comparing itself has taken.
        self.overhead = 0.0

    def running(self) -> contextlib.ExitStack:
        return hooks.around(self._torch.nn.Module, "__call__", self._call)

    def note_batch(self, batch: object) -> None:
        """Keeps some of its values, since the loop may change it in place."""
        self._batch = [_some_of(each, _INPUT_VALUES).clone() for each in _tensors(batch) if each.dim() and len(each)]

    def findings(self, step_seconds: float) -> list[messages.FrozenModule]:
        return [
            {
                "name": type(tally.module).__name__,
                "place": tally.place,
                "share": tally.seconds / max(step_seconds - self.overhead, tally.seconds),
                "rows": tally.rows,
                "inputs": len(tally.result_of),
                "conflicts": tally.conflicts,
                "draws": tally.draws,
                "takes_batch": tally.takes_batch,
            }
            for tally in self._tallies.values()
            if tally.is_comparable and tally.rows and tally.weights == _weights(tally.module)
        ]

    def _call(self, real: Around, module: pytorch.Module, /, *arguments: object, **keywords: object) -> Any:
        tally = None
        with self._unbooked():
            given = [arguments, keywords]
            if not self._is_inside and threading.get_ident() == self._thread_id and self._is_frozen(module, given):
                # The same module may score real images at one line, and generated ones at another.
                key = (id(module), frames.way_here())
                if key not in self._tallies and len(self._tallies) < _MAX_MODULES:
                    self._tallies[key] = _Tally(module)
                tally = self._tallies.get(key)
                rows, state = (
                    [_some_of(each, _INPUT_VALUES).clone() for each in _tensors(given) if each.dim()],
                    _drawn(),
                )
        if tally is None:
            return real(module, *arguments, **keywords)
        self._is_inside, began = True, perf_counter()
        try:
            result = real(module, *arguments, **keywords)
            devices.synchronize()
        finally:
            self._is_inside = False
        tally.seconds += perf_counter() - began
        was_comparable, tally.is_comparable = tally.is_comparable, False
        with self._unbooked():
            tally.draws |= state != _drawn()
            others = [
                each for each in (*arguments, *keywords.values()) if not any(each.dim() for each in _tensors(each))
            ]
            tally.is_comparable = was_comparable and self._compare(tally, rows, others, result)
        return result

    @contextlib.contextmanager
    def _unbooked(self) -> Iterator[None]:
        began = perf_counter()
        with contextlib.suppress(Exception):  # Not every kind of tensor can be read.
            yield
        self.overhead += perf_counter() - began

    def _is_frozen(self, module: pytorch.Module, given: object) -> bool:
        if next(module.parameters(), None) is None:
            return False
        tensors = itertools.chain(module.parameters(), _tensors(given))
        if self._torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            return False
        # What is still queued on the device is the step's time, and not the comparison's.
        began = perf_counter()
        devices.synchronize()
        self.overhead -= perf_counter() - began
        return True

    def _compare(self, tally: _Tally, inputs: list[pytorch.Tensor], others: list[object], result: object) -> bool:
        outputs = _some_of(_tensors(result)[0], _RESULT_VALUES).float().tolist()
        if not inputs or any(len(each) != len(outputs) for each in inputs):
            return False
        tally.takes_batch &= all(map(self._is_from_batch, inputs))
        rest = fingerprints.of_inputs(others, {}).value
        for *rows, output in zip(*(each.tolist() for each in inputs), outputs):
            known = tally.result_of.setdefault(hash((rest, *map(tuple, rows))), output)
            scale = max(map(abs, known))
            tally.rows += 1
            tally.conflicts += not all(abs(a - b) <= _TOLERANCE * scale for a, b in zip(known, output))
        return True

    def _is_from_batch(self, rows: pytorch.Tensor) -> bool:
        return any(each.shape == rows.shape and each.to(rows).equal(rows) for each in self._batch)


def _tensors(value: object) -> list[pytorch.Tensor]:
    return list(filter(batches.is_tensor, batches.arrays_in(value)))


def _some_of(tensor: pytorch.Tensor, count: int) -> pytorch.Tensor:
    """Evenly spaced values of each row."""
    rows = sketch.plain(tensor)[:_MAX_ROWS]
    rows = rows.reshape(len(rows), -1)
    return rows[:, :: rows.shape[1] // count | 1]


def _drawn() -> list[int]:
    return [each.digest() for each in generators.of_process()]


def _weights(module: pytorch.Module) -> int:
    """A moving average changes its weights through `.data`, which leaves their version alone."""
    tensors = itertools.chain(module.parameters(), module.buffers())
    return hash(tuple(value for each in tensors if each.numel() for value in sketch.some_values(each, 4).tolist()))
