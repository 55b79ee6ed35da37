"""PyTorch's DataLoader as a source of batches."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import sys
from typing import Any, Callable

from .. import messages, package_settings, pytorch
from ..state import watch
from ..step import call_path
from . import hazards
from .source import Epoch, Source

# Epochs no longer than these are restarts: of a loader that has more to give, and of one that is made anew.
_FEW_BATCHES = (16, 4)

# `_BaseDataLoaderIter.__next__` as PyTorch wrote it.
real_next: Callable[[Any], Any] = next


def _dataloader() -> Any:
    return sys.modules["torch.utils.data.dataloader"]


class TorchSource(Source):
    def __init__(self, loader: pytorch.DataLoader, place: messages.Place | None) -> None:
        # fastai hands PyTorch a stand-in, which keeps the real loader in `d`.
        fastai = getattr(loader, "d", None) if type(loader).__name__ == "_FakeLoader" else None
        shown = loader if fastai is None else fastai
        super().__init__(f"{type(shown).__name__}({type(shown.dataset).__name__})", place)
        self.loader, self.fastai = loader, fastai
        self.iterable = fastai is None and loader._dataset_kind == _dataloader()._DatasetKind.Iterable
        self.stock_iterator = False
        self.loaders_made = 1
        checks: dict[messages.Hazard, bool] = {
            "data_on_gpu": hazards.holds_gpu_data(shown.dataset),
            "open_hdf5_handle": hazards.holds_hdf5_handle(shown.dataset),
            "set_epoch": hazards.follows_epochs(shown.dataset),
        }
        self.hazards = [name for name, found in checks.items() if found]
        if self._start_method() != "fork":
            self.hazards += hazards.of_starting_afresh(shown.dataset)
        self.watch = watch.Watch(loader) if fastai is None else None
        self.shared: list[watch.Shared] = []
        self.package_calls: list[package_settings.Call] = []

    @functools.cached_property
    def _workers_setting(self) -> messages.Setting | None:
        return package_settings.workers_setting(self.package_calls)

    def _start_method(self) -> str:
        context = self.loader.multiprocessing_context
        if context is not None:
            return str(context.get_start_method())
        return multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]

    def examine(self) -> None:
        if self.watch:
            self.shared = self.watch.in_loop(self.loader, self.iterable, call_path.inwards(sys._getframe()))
            self.hazards = list(dict.fromkeys([*self.hazards, *(each.hazard for each in self.shared)]))

    def dataset(self) -> object:
        return self.loader.dataset

    def workers(self) -> int:
        return int(self.loader.num_workers)

    def batch_size(self) -> int | None:
        if self.fastai is not None:
            return self.fastai.bs or None
        size = self.loader.batch_size or getattr(self.loader.batch_sampler, "batch_size", None)
        return size if isinstance(size, int) else None

    def queue_depth(self) -> int:
        return self.workers() * int(self.loader.prefetch_factor or 2)

    def epoch_length(self, iterator: Any) -> int | None:
        """None for endless iterators too, whose owners turn a StopIteration into an error."""
        with contextlib.suppress(Exception):
            return len(self.fastai if self.fastai is not None else self.loader if self.iterable else iterator)
        return None

    def facts(self) -> messages.LoaderFacts:
        loader = self.loader
        for_now: dict[messages.Hazard, bool] = {
            "unsharded_stream": self.iterable and hazards.stream_is_unsharded(loader),
            "gpu_in_fetch": self.ring.is_on_gpu,
        }
        return {
            **super().facts(),
            "kind": "iterable" if self.iterable else "map_style",
            "workers": self.workers(),
            "prefetch_factor": loader.prefetch_factor if self.workers() else None,
            "persistent_workers": bool(loader.persistent_workers),
            "pin_memory": bool(loader.pin_memory),
            "start_method": self._start_method(),
            "workers_setting": self._workers_setting,
            "shared_state": [each.facts() for each in self.shared],
            "tunable": self.stock_iterator,
            "hazards": self.hazards + [name for name, found in for_now.items() if found],
        }

    def nominal_length(self) -> int | None:
        with contextlib.suppress(Exception):
            return len(self.loader)
        return None


class TorchEpoch(Epoch):
    source: TorchSource

    def __init__(
        self, source: TorchSource, began: float, start_seconds: float, length: int | None, place: messages.Place | None
    ) -> None:
        super().__init__(source, began, start_seconds, length)
        self._place, self._loader_number = place, source.loaders_made
        self.ends_by_stopping = length is not None

    def rebuilding(self, previous: Epoch) -> messages.Rebuilding | None:
        assert isinstance(previous, TorchEpoch)
        available = previous.length or self.source.nominal_length() or float("inf")
        is_cut_short = not previous.finished and previous.delivered <= min(_FEW_BATCHES[0], available / 2)
        is_new = self._loader_number != previous._loader_number
        if not (is_cut_short or (is_new and previous.delivered <= _FEW_BATCHES[1])):
            return None
        return {"place": self.source.place if is_new else self._place, "new_loader": is_new}

    def fetch(self, iterator: Any) -> Any:
        return real_next(iterator)

    def again(self, iterator: Any) -> Any:
        loader = self.source.loader
        if loader.persistent_workers and loader.num_workers:
            iterator._reset(loader)
            return iterator
        return loader._get_iterator() if hasattr(loader, "_get_iterator") else type(iterator)(loader)

    def run_out(self, iterator: Any) -> bool:
        if not (self.source.workers() and hasattr(iterator, "_send_idx")):
            return False
        iterator._sampler_iter = iter(())
        with contextlib.suppress(StopIteration):
            while iterator._rcvd_idx < iterator._send_idx:
                real_next(iterator)
        return True

    def worker_pids(self, iterator: object) -> list[int]:
        return [worker.pid for worker in getattr(iterator, "_workers", ())]

    def stop(self, iterator: object) -> None:
        if hasattr(iterator, "_shutdown_workers"):
            with contextlib.suppress(Exception):
                iterator._shutdown_workers()
