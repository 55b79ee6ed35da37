"""A tf.data pipeline. It runs in TensorFlow's own threads, so only its graph and its total cost can be seen."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from time import perf_counter, process_time
from typing import Any

from .. import frames, messages
from ..loaders import work
from .keras_sources import KerasSource

_PYTHON_OPERATIONS = ("EagerPyFunc", "PyFunc", "PyFuncStateless")
_MAX_STAGES = 200


class TfDataSource(KerasSource):
    kind = "tf_data"

    def __init__(self, dataset: object, adapter: Any, backend: str) -> None:
        stages = list(stages_of(dataset))
        names = list(map(kind_of, stages))
        maps = [stage for stage, name in zip(stages, names) if name in ("MapDataset", "InterleaveDataset")]
        places = [place for place in map(_place_of, maps) if place]
        super().__init__("tf.data", places[0] if places else frames.own_caller(), adapter, backend)
        self.buffers_in_tensorflow = True
        operations = {operation for stage in stages for operation in operations_of(stage)}
        self._pipeline: messages.TfPipeline = {
            "serial_maps": places,
            "prefetches": "PrefetchDataset" in names,
            "runs_python": "GeneratorDataset" in names or not operations.isdisjoint(_PYTHON_OPERATIONS),
            "draws": any("Random" in operation for operation in operations),
            "batches": adapter.num_batches,
            "caches": "CacheDataset" in names,
        }
        self._is_parallel = not places and any(name.startswith("Parallel") for name in names)
        self._batches, self._seconds, self._cpu = 0, 0.0, 0.0
        self._threads = 1
        self._queued: float | None = None

    def workers(self) -> int:
        return self._threads

    def fetch(self, iterator: Any) -> Any:
        if not self.is_alone:
            return next(iterator)
        if not self._batches:
            self._queued = _run_queue()
        began, cpu = perf_counter(), process_time()
        batch = next(iterator)
        self._batches += 1
        self._seconds += perf_counter() - began
        self._cpu += process_time() - cpu
        return batch

    def report_work(self) -> list[messages.Stack]:
        if self._batches:
            self._threads = max(round(self._cpu / self._seconds), 1) if self._is_parallel else 1
            seconds, cpu = self._threads * self._seconds / self._batches, self._cpu / self._batches
            spent: dict[work.Amount, float] = {"seconds": seconds, "cpu": min(cpu, seconds)}
            if self._queued is not None:
                queued = max((_run_queue() or 0.0) - self._queued, 0.0) / self._batches
                spent["run_queue"] = min(queued, seconds - spent["cpu"])
            for number in range(self._batches):
                self.meter.add(number % self._threads, spent)
            self._batches, self._seconds, self._cpu = 0, 0.0, 0.0
        return super().report_work()

    def profile(self, wanted: bool) -> None:
        """It has no Python stacks."""

    def facts(self) -> messages.LoaderFacts:
        return {**super().facts(), "pipeline": self._pipeline}


def _run_queue() -> float | None:
    """Of all threads."""
    if work.run_queue_of() is None:
        return None
    return sum(work.run_queue_of(f"self/task/{thread}") or 0.0 for thread in os.listdir("/proc/self/task"))


def stages_of(dataset: object) -> Iterator[Any]:
    """From the last to the first."""
    pending = [dataset]
    for _ in range(_MAX_STAGES):
        if pending:
            yield (stage := pending.pop())
            pending += getattr(stage, "_inputs", list)()


def kind_of(stage: object) -> str:
    return type(stage).__name__.lstrip("_")


def function_of(stage: object) -> object:
    """The one that a map was given."""
    function = getattr(getattr(stage, "_map_func", None), "_func", None)
    function = getattr(function, "python_function", getattr(function, "func", function))
    return inspect.unwrap(function) if function else None


def _place_of(stage: object) -> messages.Place | None:
    """Of the function that the user gave it. A library's own stages are not theirs to change."""
    code = getattr(function_of(stage), "__code__", None)
    return frames.place_of(code) if code and frames.is_own_file(code.co_filename) else None


def operations_of(stage: object) -> Iterator[str]:
    """The kinds of operation in its functions, and in those that they call."""
    for wrapper in getattr(stage, "_functions", list)():
        graph = wrapper.function.graph.as_graph_def()
        yield from (node.op for node in graph.node)
        yield from (node.op for function in graph.library.function for node in function.node_def)
