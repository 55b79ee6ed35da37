"""Puts the batches and the steps of Keras 3's `fit` under the conductor, on each backend."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from typing import Any

from .. import frames, hooks, link, messages
from ..hooks import Around
from ..imports import after_import
from ..process import process
from ..step import devices
from . import jax_patches, py_dataset
from .compiled import Step
from .keras_epochs import Batches
from .keras_sources import GeneratorSource, KerasSource
from .tf_data import TfDataSource


def install(keras: Any, conduct: bool) -> None:
    """`conduct` is false where `--loader` names the loader."""
    epochs = sys.modules.get("keras.src.trainers.epoch_iterator")
    if epochs is None:  # Keras 2, whose loop is a TensorFlow graph.
        return
    backend = keras.backend.backend()
    if conduct:
        after_import("keras.src.trainers.data_adapters.py_dataset_adapter", py_dataset.install)
        _watch_epochs(epochs.EpochIterator, backend)
    if backend != "torch":  # There, the backward pass marks the step.
        _watch_steps(keras.Model, backend)


def _watch_epochs(kind: Any, backend: str) -> None:
    real_enumerate = getattr(kind, "_enumerate_iterator", None)

    def note_made(self: Any) -> None:
        # The first that `fit` makes is for training. Those for validation come later.
        fit = next((frame for frame in frames.outwards(hooks.caller()) if frame.f_code.co_name != "__init__"), None)
        if fit is None or fit.f_code.co_name != "fit" or "epoch_iterator" in fit.f_locals:
            return
        if real_enumerate is None:
            link.fail("usage", "this Keras is too old to be measured; upgrade it: pip install --upgrade keras")
        if self.steps_per_execution > 1 and backend != "torch":
            link.fail("usage", "Keras runs several steps in one call; compile with steps_per_execution=1 for this run")
        process.other_framework = ("keras", functools.partial(_model_facts, fit.f_locals["self"], backend))
        process.conductor.selection.loader_exists = True
        self._stallcheck = _source_for(self.data_adapter, fit.f_locals.get("x"), backend)

    def enumerate_iterator(self: object) -> Iterator[Any]:
        source, batches = getattr(self, "_stallcheck", None), None
        assert real_enumerate
        for *steps, iterator in real_enumerate(self):
            if source and not batches:
                batches = Batches(source, self, iterator)
            yield (*steps, batches or iterator)

    hooks.after(kind, "__init__", note_made)
    kind._enumerate_iterator = enumerate_iterator


def _source_for(adapter: object, data: object, backend: str) -> KerasSource | None:
    """None for a DataLoader that the training thread takes from, since that is watched already."""
    kind = type(adapter).__name__
    if kind == "PyDatasetAdapter":
        return py_dataset.PyDatasetSource(adapter, backend)
    if kind == "TFDatasetAdapter":
        return TfDataSource(data, adapter, backend)
    if kind == "ArrayDataAdapter":
        return KerasSource("arrays in memory", frames.own_caller(), adapter, backend)
    if kind == "TorchDataLoaderAdapter" and backend != "tensorflow":
        return None
    return GeneratorSource(data, adapter, backend)


def _watch_steps(model_kind: object, backend: str) -> None:
    def make_train_function(real_make: Around, self: Any, *arguments: object, **keywords: object) -> Any:
        earlier = self.train_function
        made = real_make(self, *arguments, **keywords)
        if self.train_function is not earlier:
            self.train_function = _fetching_first(Step(self.train_function))
            process.other_framework = ("keras", functools.partial(_model_facts, self, backend))
        return made

    hooks.around(model_kind, "make_train_function", make_train_function)


def _fetching_first(step: Step) -> Any:
    """Keras' train function takes its batch itself, and that wait is no part of the model's time."""

    def train_function(*arguments: object) -> Any:
        *state, batches = arguments
        return step(*state, iter([next(batches)]) if isinstance(batches, Batches) else batches)

    return train_function


def _model_facts(model: Any, backend: str) -> messages.ModelFacts:
    policy = model.dtype_policy.name
    facts: messages.ModelFacts = {
        "name": type(model).__name__,
        "precision": "mixed" if policy.startswith("mixed") else policy,
    }
    if backend == "jax":
        return {**facts, **jax_patches.model_facts()}
    places = {str(weight.value.device) for weight in model.weights[:50] if hasattr(weight.value, "device")}
    if backend == "tensorflow":
        # As in `/job:localhost/replica:0/task:0/device:GPU:0`.
        named = {place.rpartition("device:")[2].lower().replace("gpu", "cuda") for place in places}
        places = {"cpu" if place.startswith("cpu") else place for place in named if place}
        devices.uses_tensorflow = bool(places - {"cpu"})
    return {**facts, "devices": sorted(places)}
