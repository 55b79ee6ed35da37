"""What Keras' `fit` was given, as a source of batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Callable

from .. import frames, messages
from ..loaders.source import Epoch, Source
from .threads import ThreadMeter


class KerasSource(Source):
    """Arrays, whose batches Keras slices itself. The base of the other kinds."""

    kind: messages.LoaderKind = "arrays"

    def __init__(self, name: str, place: messages.Place | None, adapter: Any, backend: str) -> None:
        super().__init__(name, place)
        self.adapter = adapter
        self.epoch: Epoch | None = None
        self.meter = ThreadMeter()
        self.buffers_in_tensorflow = backend == "tensorflow"
        #: While it runs with no model, all of the process's CPU time is its own.
        self.is_alone = False

    def fetch(self, iterator: Any) -> Any:
        return next(iterator)

    def run_out(self) -> None:
        """Lets its workers finish, at the end of an epoch whose batches were replayed."""

    def nominal_length(self) -> int | None:
        length: int | None = self.adapter.num_batches
        return length

    def queue_depth(self) -> int:
        return 2 if self.buffers_in_tensorflow else 0

    def facts(self) -> messages.LoaderFacts:
        return {**super().facts(), "kind": self.kind, "workers": self.workers()}

    def profile(self, wanted: bool) -> None:
        self.meter.profile(wanted)

    def report_work(self) -> list[messages.Stack]:
        return self.meter.report()

    def metered(self, start: Callable[[], Any]) -> Callable[[], Iterator[Any]]:
        """For a generator function that TensorFlow runs in a thread of its own, ahead of the step."""

        def batches() -> Iterator[Any]:
            iterator = iter(start())
            while True:
                try:
                    batch = self.meter.measure(0, next, iterator)
                except StopIteration:
                    return
                yield batch

        return batches


class GeneratorSource(KerasSource):
    kind = "custom"

    def __init__(self, generator: object, adapter: object, backend: str) -> None:
        code = getattr(generator, "gi_code", None)
        place = frames.place_of(code) if code else frames.own_caller()
        super().__init__(code.co_name if code else type(generator).__name__, place, adapter, backend)
        if self.buffers_in_tensorflow and hasattr(adapter, "generator"):
            adapter.generator = self.metered(adapter.generator)

    def workers(self) -> int:
        return int(self.buffers_in_tensorflow and hasattr(self.adapter, "generator"))
