"""Patches PyTorch so that every DataLoader's batches pass through the conductor.

The patches go on the iterator classes, since frameworks such as fastai never call `DataLoader.__iter__`.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from time import perf_counter
from types import ModuleType
from typing import Any

from .. import frames, hooks, link, messages, package_settings, pytorch, ranks
from ..hooks import Around
from ..process import process
from ..step import call_path, training
from . import dispatch, hazards, pools, torch_source
from .torch_source import TorchEpoch, TorchSource

# Loaders by where they were made, to recognise one that the script makes anew for each epoch.
_made_at: dict[object, TorchSource] = {}
# By the same key: the calls that led there, where a package makes the loader.
_package_calls: dict[object, list[package_settings.Call]] = {}
# What is known about each loader, by its id. Kept outside it, since scripts copy and pickle loaders.
_notes: dict[int, tuple[messages.Place | None, object, TorchSource | None]] = {}


def install(torch: ModuleType, conduct: bool) -> None:
    """`conduct` is false where `--loader` names the loader, which may have DataLoaders inside."""
    dataloader = sys.modules["torch.utils.data.dataloader"]
    _watch_optimizers(torch)
    _watch_backward(torch)
    ranks.install(torch)
    training.install(torch)
    _meter_workers(dataloader._utils)
    if conduct:
        hazards.watch_worker_info(torch.utils.data)
        dispatch.install(dataloader)
        _watch_loaders(dataloader)


def revisit_first_batch(torch: ModuleType) -> None:
    """Every batch has the samples of the first, which a cache then holds, as it holds all in later epochs."""
    first: dict[int, object] = {}
    base = torch.utils.data.dataloader._BaseDataLoaderIter
    hooks.around(base, "_next_index", lambda real, self: first.setdefault(id(self._dataset), real(self)))


def _watch_optimizers(torch: ModuleType) -> None:
    module = sys.modules["torch.optim.optimizer"]
    if not hasattr(module, "register_optimizer_step_post_hook"):
        link.fail("usage", f"stallcheck needs PyTorch 2.0 or newer, and this is {torch.__version__}")
    compiling = training.compiling_test(torch)

    def on_step(optimizer: pytorch.Optimizer, *_: object) -> None:
        if not compiling():
            listeners = process.update_listeners[:]
            process.conductor.on_update(optimizer)
            for listener in (each for each in listeners if each in process.update_listeners):
                listener(optimizer)

    module.register_optimizer_step_post_hook(on_step)

    def init(real_init: Around, self: object, /, *arguments: object, **keywords: object) -> None:
        process.conductor.selection.optimizer_exists = True
        real_init(self, *arguments, **keywords)
        with contextlib.suppress(TypeError):  # A subclass that cannot be hashed.
            training.optimizers[self] = frames.own_caller()

    hooks.around(module.Optimizer, "__init__", init)


def _watch_backward(torch: ModuleType) -> None:
    under_way, compiling = threading.Lock(), training.compiling_test(torch)

    def backward(real_backward: Around, /, *arguments: object, **keywords: object) -> Any:
        # Checkpointing runs further passes inside the first, on a GPU from other threads.
        is_outermost = not compiling() and under_way.acquire(blocking=False)
        try:
            result = real_backward(*arguments, **keywords)
        finally:
            if is_outermost:
                under_way.release()
        if is_outermost:
            training.note_backward(torch)
            caller = hooks.caller().f_back  # Of `Tensor.backward`.
            process.conductor.on_backward(caller and (caller.f_code, caller.f_lineno))
        return result

    hooks.around(torch.autograd, "backward", backward)
    call_path.model_functions.add(torch.autograd.backward.__code__)


def _meter_workers(utils: ModuleType) -> None:
    def fetch(real: Around, self: object, indices: object) -> object:
        info = utils.worker._worker_info
        if info is None or process.meter.measuring():
            return real(self, indices)
        if process.meter.worker is None:
            process.meter.become_worker(info.id)
            pools.cap_if_requested()
        return process.meter.measure(real, self, indices)

    for fetcher in (utils.fetch._MapDatasetFetcher, utils.fetch._IterableDatasetFetcher):
        hooks.around(fetcher, "fetch", fetch)


def _watch_loaders(dataloader: ModuleType) -> None:
    base, many = dataloader._BaseDataLoaderIter, dataloader._MultiProcessingDataLoaderIter
    stock = (dataloader._SingleProcessDataLoaderIter, many)
    torch_source.real_next = base.__next__

    def ours() -> bool:
        return not process.conductor.busy() and dataloader._utils.worker._worker_info is None

    def note_made(self: pytorch.DataLoader) -> None:
        process.conductor.selection.loader_exists = True
        origin = (frames.way_here(), type(self.dataset), type(self.sampler))
        if origin not in _package_calls:
            _package_calls[origin] = package_settings.package_calls(frames.outwards(hooks.caller()))
        earlier = _made_at.get(origin)
        _remember(self, frames.own_caller(), origin, earlier if earlier and earlier.fetches else None)

    def init(real_init: Around, self: Any, loader: pytorch.DataLoader, *arguments: object, **keywords: object) -> None:
        if ours():
            self._stallcheck = (loader, perf_counter(), frames.own_caller())
        real_init(self, loader, *arguments, **keywords)

    def reset(real_reset: Around, self: Any, loader: pytorch.DataLoader, first_iter: bool = False) -> None:
        if ours() and not first_iter:
            self._stallcheck = (loader, perf_counter(), frames.own_caller())
        real_reset(self, loader, first_iter)
        self._stallcheck_started = perf_counter()

    def next_batch(real_next: Around, self: Any) -> Any:
        epoch = getattr(self, "_stallcheck", None)
        if epoch is None or not ours():
            return real_next(self)
        if isinstance(epoch, tuple):
            loader, began, place = epoch
            try:
                source = _source_of(loader)
                length = source.epoch_length(self)
                source.stock_iterator = type(self) in stock and (length is not None or source.iterable)
                started = getattr(self, "_stallcheck_started", began)
                epoch = self._stallcheck = TorchEpoch(source, began, started - began, length, place)
            except Exception as error:
                link.fail_in_probe(error)
        return process.conductor.fetch(epoch, self)

    def shut_down(real_shut_down: Around, self: object) -> None:
        epoch = getattr(self, "_stallcheck", None)
        if not isinstance(epoch, TorchEpoch) or not ours():
            real_shut_down(self)
            return
        began = perf_counter()
        real_shut_down(self)
        process.conductor.on_loader_stopped(epoch, perf_counter() - began)

    hooks.after(dataloader.DataLoader, "__init__", note_made)
    hooks.around(base, "__init__", init)
    hooks.around(base, "__next__", next_batch)
    hooks.around(many, "_reset", reset)
    hooks.around(many, "_shutdown_workers", shut_down)


def _remember(loader: object, place: messages.Place | None, origin: object, source: TorchSource | None) -> None:
    _notes.pop(id(loader), None)
    _notes[id(loader)] = (place, origin, source)
    if len(_notes) > 32:
        del _notes[next(key for key, note in _notes.items() if not process.conductor.selection.includes(note[2]))]


def _source_of(loader: pytorch.DataLoader) -> TorchSource:
    place, origin, source = _notes.get(id(loader), (None, None, None))
    if source is None:
        source = TorchSource(loader, place or frames.own_caller())
        source.package_calls = _package_calls.get(origin, [])
        _remember(loader, place, origin, source)
        if origin:
            _made_at[origin] = source
    source.loaders_made += source.loader is not loader
    source.loader = loader
    return source
