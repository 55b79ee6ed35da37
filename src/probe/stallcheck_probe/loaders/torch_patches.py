"""Patches PyTorch so that every DataLoader's batches pass through the conductor.

The patches go on the iterator classes, since frameworks such as fastai never call `DataLoader.__iter__`.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from time import perf_counter
from types import ModuleType
from typing import Any, Callable

from .. import conductor, frames, link, package_settings, ranks
from ..changes import thread_caps
from ..step import call_path, training
from . import dispatch, hazards, torch_source, work
from .torch_source import TorchEpoch, TorchSource

# Loaders by where they were made, to recognise one that the script makes anew for each epoch.
_made_at: dict[object, TorchSource] = {}
# By the same key: the calls that led there, where a package makes the loader.
_package_calls: dict[object, list[package_settings.Call]] = {}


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


def revisit_first_batch(torch: Any) -> None:
    """Every batch has the samples of the first, which a cache then holds, as it holds all in later epochs."""
    base = torch.utils.data.dataloader._BaseDataLoaderIter
    real = base._next_index
    first: dict[int, Any] = {}
    base._next_index = lambda self: first.setdefault(id(self._dataset), real(self))


def _watch_optimizers(torch: ModuleType) -> None:
    module = sys.modules["torch.optim.optimizer"]
    if not hasattr(module, "register_optimizer_step_post_hook"):
        link.fail("usage", f"stallcheck needs PyTorch 2.0 or newer, and this is {torch.__version__}")
    compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)

    def on_step(optimizer: Any, *_: Any) -> None:
        if not compiling():
            conductor.current.on_update(optimizer)

    module.register_optimizer_step_post_hook(on_step)
    real_init = module.Optimizer.__init__

    @functools.wraps(real_init)
    def init(self: Any, *arguments: Any, **keywords: Any) -> None:
        conductor.current.selection.optimizer_exists = True
        real_init(self, *arguments, **keywords)
        with contextlib.suppress(TypeError):  # A subclass that cannot be hashed.
            training.optimizers[self] = frames.own_caller()

    module.Optimizer.__init__ = init


def _watch_backward(torch: ModuleType) -> None:
    real_backward, under_way = torch.autograd.backward, threading.Lock()
    compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)

    def backward(*arguments: Any, **keywords: Any) -> Any:
        # Checkpointing runs further passes inside the first, on a GPU from other threads.
        is_outermost = not compiling() and under_way.acquire(blocking=False)
        try:
            result = real_backward(*arguments, **keywords)
        finally:
            if is_outermost:
                under_way.release()
        if is_outermost:
            training.note_backward(torch)
            caller = sys._getframe(1).f_back  # Of `Tensor.backward`.
            conductor.current.on_backward(caller and (caller.f_code, caller.f_lineno))
        return result

    call_path.model_functions.add(backward.__code__)
    torch.autograd.backward = functools.wraps(real_backward)(backward)


def _meter_workers(utils: Any) -> None:
    def metered(real_fetch: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real_fetch)
        def fetch(self: Any, indices: Any) -> Any:
            info = utils.worker._worker_info
            if info is None or work.meter.measuring():
                return real_fetch(self, indices)
            if work.meter.worker is None:
                work.meter.become_worker(info.id)
                if link.flag_is_set(thread_caps.FLAG):
                    thread_caps.apply()
            return work.meter.measure(real_fetch, self, indices)

        return fetch

    for fetcher in (utils.fetch._MapDatasetFetcher, utils.fetch._IterableDatasetFetcher):
        fetcher.fetch = metered(fetcher.fetch)


def _watch_loaders(dataloader: Any) -> None:
    base, many = dataloader._BaseDataLoaderIter, dataloader._MultiProcessingDataLoaderIter
    stock = (dataloader._SingleProcessDataLoaderIter, many)
    real_loader_init, real_init, real_reset = dataloader.DataLoader.__init__, base.__init__, many._reset
    real_shut_down = many._shutdown_workers
    torch_source.real_next = real_next = base.__next__

    def ours() -> bool:
        return not conductor.current.busy() and dataloader._utils.worker._worker_info is None

    @functools.wraps(real_loader_init)
    def loader_init(self: Any, *arguments: Any, **keywords: Any) -> None:
        real_loader_init(self, *arguments, **keywords)
        conductor.current.selection.loader_exists = True
        origin = (frames.way_here(), type(self.dataset), type(self.sampler))
        if origin not in _package_calls:
            _package_calls[origin] = package_settings.package_calls(frames.outwards(sys._getframe(1)))
        earlier = _made_at.get(origin)
        _notes.remember(self, frames.own_caller(), origin, earlier if earlier and earlier.fetches else None)

    @functools.wraps(real_init)
    def init(self: Any, loader: Any, *arguments: Any, **keywords: Any) -> None:
        if ours():
            self._stallcheck = (loader, perf_counter(), frames.own_caller())
        real_init(self, loader, *arguments, **keywords)

    @functools.wraps(real_reset)
    def reset(self: Any, loader: Any, first_iter: bool = False) -> None:
        if ours() and not first_iter:
            self._stallcheck = (loader, perf_counter(), frames.own_caller())
        real_reset(self, loader, first_iter)
        self._stallcheck_started = perf_counter()

    @functools.wraps(real_next)
    def next_batch(self: Any) -> Any:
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
        return conductor.current.fetch(epoch, self)

    @functools.wraps(real_shut_down)
    def shut_down(self: Any) -> None:
        epoch = getattr(self, "_stallcheck", None)
        if not isinstance(epoch, TorchEpoch) or not ours():
            real_shut_down(self)
            return
        began = perf_counter()
        real_shut_down(self)
        conductor.current.on_loader_stopped(epoch, perf_counter() - began)

    dataloader.DataLoader.__init__, many._shutdown_workers = loader_init, shut_down
    base.__init__, many._reset, base.__next__ = init, reset, next_batch


class _Notes:
    """What is known about each loader. Kept outside it, since scripts copy and pickle loaders."""

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[dict[str, Any] | None, object, TorchSource | None]] = {}

    def remember(self, loader: Any, place: dict[str, Any] | None, origin: object, source: TorchSource | None) -> None:
        self.by_id.pop(id(loader), None)
        self.by_id[id(loader)] = (place, origin, source)
        if len(self.by_id) > 32:
            idle = (key for key, note in self.by_id.items() if not conductor.current.selection.includes(note[2]))
            del self.by_id[next(idle)]


_notes = _Notes()


def _source_of(loader: Any) -> TorchSource:
    place, origin, source = _notes.by_id.get(id(loader), (None, None, None))
    if source is None:
        source = TorchSource(loader, place or frames.own_caller())
        source.package_calls = _package_calls.get(origin, [])
        _notes.remember(loader, place, origin, source)
        if origin:
            _made_at[origin] = source
    source.loaders_made += source.loader is not loader
    source.loader = loader
    return source
