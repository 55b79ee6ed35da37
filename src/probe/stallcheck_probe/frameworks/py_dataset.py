"""Keras' `PyDataset`, whose batches are made in the training thread, in a pool of threads, or in processes."""

from __future__ import annotations

import contextlib
import multiprocessing
import queue
import sys
import threading
import weakref
from time import perf_counter
from types import ModuleType
from typing import Any

from .. import frames, hooks, messages
from ..hooks import Around
from ..loaders import hazards
from ..process import process
from .keras_sources import KerasSource
from .threads import share_without_gil

# By the `uid` of their pools.
_sources: weakref.WeakValueDictionary[int, PyDatasetSource] = weakref.WeakValueDictionary()
_thread_numbers: weakref.WeakKeyDictionary[threading.Thread, int] = weakref.WeakKeyDictionary()


class PyDatasetSource(KerasSource):
    kind = "py_dataset"

    def __init__(self, adapter: Any, backend: str) -> None:
        self._dataset, self._pool = adapter.py_dataset, adapter.enqueuer
        kind = type(self._dataset)
        code = getattr(kind.__init__, "__code__", None)
        place = frames.place_of(code) if code and frames.is_own_file(code.co_filename) else frames.own_caller()
        super().__init__(f"PyDataset({kind.__name__})", place, adapter, backend)
        self.in_processes = bool(self._pool and self._dataset.use_multiprocessing)
        self._start_method = _start_method()
        self._hazards = hazards.of_starting_afresh(self._dataset) if self._start_method != "fork" else []
        self._share_without_gil: float | None = None
        self._has_tried_threads = self.in_processes
        if self._pool:
            _sources[self._pool.uid] = self
            self._dataset._stallcheck_trains = True  # It travels to the pool's processes.
            self.buffers_in_tensorflow = False
        elif self.buffers_in_tensorflow:
            adapter._get_iterator = self.metered(adapter._get_iterator)

    def workers(self) -> int:
        return int(self._dataset.workers if self._pool else self.buffers_in_tensorflow)

    def queue_depth(self) -> int:
        return int(self._dataset.max_queue_size) + 1 if self._pool else super().queue_depth()

    def fetch(self, iterator: Any) -> Any:
        pool = self._pool
        is_done = pool and pool.run_thread and not pool.run_thread.is_alive()
        # Once it has been run out, Keras would wait for ever for the batches that it still counts on.
        if is_done and pool.future_queue.empty() and pool.ready_queue.empty():
            raise StopIteration
        return next(iterator)

    def run_out(self) -> None:
        """Or Keras would wait for the batches in its queue, and serve them for free in the next epoch."""
        pool = self._pool
        if pool and pool.run_thread and self._dataset.num_batches is not None:
            pool.indices = iter(())
            while pool.run_thread.is_alive() or not pool.future_queue.empty():
                with contextlib.suppress(queue.Empty, AttributeError):
                    pool.future_queue.get(timeout=0.01).wait()
            pool.ready_queue.queue.clear()

    def profile(self, wanted: bool) -> None:
        if wanted and not self._has_tried_threads:
            self._has_tried_threads = True
            with contextlib.suppress(Exception):  # It would surface in `fit`, which did not ask for this batch.
                self._share_without_gil = share_without_gil(lambda: self._dataset[0])
        super().profile(wanted)

    def facts(self) -> messages.LoaderFacts:
        return {
            **super().facts(),
            "start_method": self._start_method if self.in_processes else None,
            "share_without_gil": self._share_without_gil,
            "hazards": self._hazards,
        }


def _start_method() -> str:
    adapters = sys.modules["keras.src.trainers.data_adapters.py_dataset_adapter"]
    context = getattr(adapters, "_get_mp_context", lambda: multiprocessing)()
    return context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]


def install(module: ModuleType) -> None:
    def get_index(real_get_index: Around, uid: int, index: int) -> Any:
        dataset, source = module._SHARED_SEQUENCES[uid], _sources.get(uid)
        if source and not source.in_processes:
            number = _thread_numbers.setdefault(threading.current_thread(), len(_thread_numbers))
            return source.meter.measure(number % dataset.workers, real_get_index, uid, index)
        if not getattr(dataset, "_stallcheck_trains", False):
            return real_get_index(uid, index)
        if process.meter.worker is None:
            process.meter.become_worker(multiprocessing.current_process()._identity[-1] % dataset.workers)
        return process.meter.measure(real_get_index, uid, index)

    def stop(real_stop: Around, pool: object, *arguments: object, **keywords: object) -> None:
        began, source = perf_counter(), _sources.get(getattr(pool, "uid", -1))
        real_stop(pool, *arguments, **keywords)
        if source and source.epoch and not process.conductor.busy():
            process.conductor.on_loader_stopped(source.epoch, perf_counter() - began)

    hooks.around(module, "get_index", get_index)
    hooks.around(module.PyDatasetEnqueuer, "stop", stop)
