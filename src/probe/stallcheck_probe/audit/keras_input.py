"""Reads the first batches of what Keras' `fit` is given, through its own workers. The model does not run."""

from __future__ import annotations

import itertools
import sys
import threading
from types import ModuleType
from typing import Any

from .. import ending, guard, hooks, imports, link
from ..frameworks import tf_caches
from ..hooks import Around
from ..state.sketch import NOT_FINITE
from . import moved_calls, seeds
from .epochs import BATCHES

_EPOCHS = 2
_VALUES_IN_A_ROW = 12


def install(conclude: Around) -> None:
    """`conclude` takes the transcript, and does not return."""

    def fit(_: Around, model: object, x: object = None, *arguments: object, **keywords: object) -> None:
        guard.note_model()
        link.send("auditing", has_trained=True)
        try:
            transcript = {"loaders": [_read(x)], "call_tickets": moved_calls.tickets()}
        except Exception as error:  # The script's own.
            conclude({"error": ending.last_line(error)})
        conclude(transcript)

    def watch(keras: ModuleType) -> None:
        keras.utils.set_random_seed(0)
        hooks.around(keras.Model, "fit", fit)

    def watch_tensorflow(tensorflow: ModuleType) -> None:
        # With it, the calls of a parallel map draw in turn.
        tensorflow.config.experimental.enable_op_determinism()
        tf_caches.fill_their_starts(tensorflow, repeats=False)

    imports.after_import("keras", watch)
    imports.after_import("tensorflow", watch_tensorflow)


def _read(data: Any) -> dict[str, Any]:
    keras, turn = sys.modules["keras"], threading.Lock()
    if isinstance(data, keras.utils.PyDataset):

        def get(real: Around, dataset: object, index: int) -> object:
            with turn:  # Threads share the generators.
                return moved_calls.seeded(lambda: real(dataset, index), int(index))

        hooks.around(type(data), "__getitem__", get)
    epochs = []
    for number in range(_EPOCHS):
        seeds.reseed("epoch", number)
        # A new one, since its workers would carry the rest of an epoch that was cut short into the next.
        adapter = sys.modules["keras.src.trainers.data_adapters"].get_data_adapter(data, shuffle=False)
        adapter.on_epoch_begin()
        taken = itertools.islice(adapter.get_numpy_iterator(), BATCHES)
        epochs.append({"trains": True, "batches": [{"fields": _fields(keras.tree.flatten(each))} for each in taken]})
        adapter.on_epoch_end()
    return {"name": type(data).__name__, "length": adapter.num_batches, "epochs": epochs}


def _fields(leaves: list[Any]) -> list[dict[str, Any]]:
    """As `sketch` makes them, which needs PyTorch."""
    numpy, fields = sys.modules["numpy"], []
    for at, array in enumerate(map(numpy.asarray, leaves)):
        field = {"name": f"[{at}]", "shape": array.shape, "dtype": str(array.dtype)}
        if array.dtype.kind not in "biuf":
            fields.append({**field, "texts": list(map(str, array.ravel().tolist()))})
            continue
        rows = numpy.nan_to_num(array.astype(float), nan=NOT_FINITE, posinf=NOT_FINITE, neginf=-NOT_FINITE)
        rows = rows.reshape(len(array) if array.ndim else 1, -1)
        size = rows.shape[1]
        stride, weights = -(-size // _VALUES_IN_A_ROW) | 1, numpy.random.default_rng(0).uniform(0.5, 1.5, size)
        parts = [
            {
                "start": number * size,
                "stride": stride,
                "values": row[::stride].tolist(),
                "checksum": float(row @ weights),
                "norm": float(numpy.linalg.norm(row)),
            }
            for number, row in enumerate(rows)
        ]
        fields.append({**field, "parts": parts})
    return fields
