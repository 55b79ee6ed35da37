"""A loader as the conductor sees it, whatever library it comes from."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

from .. import frames, link, messages
from .ring import Ring


class NoBatch(Exception):
    """A fetch gave a sign of the epoch's end, such as None, which the script must get."""

    def __init__(self, sign: object) -> None:
        self.sign = sign


class Source:
    """A loader, over all its epochs."""

    # Whether a fetch only takes what other threads have made.
    works_elsewhere = False

    def __init__(self, name: str, place: messages.Place | None) -> None:
        self.name = name
        self.place = place
        self.ring = Ring()
        self.fetches = 0
        self.first_fetch_at = 0.0
        self.first_batch_seconds = 0.0
        # How many optimizer steps in a row it has fed.
        self.streak = 0
        # The epoch's length where the script cuts it short or the loader has no `len`.
        self.length_seen: int | None = None
        # Where the script starts it again every few batches: `Rebuilding` in `src/recording/facts.rs`.
        self.rebuilding: messages.Rebuilding | None = None
        # The loop has gone on without it, so it is never taken again.
        self.retired = False
        self.fetched_with_gradients = False
        # It gives batch after batch with gradients off, as for validation.
        self.scores = False

    def dataset(self) -> object:
        return None

    def workers(self) -> int:
        return 0

    def batch_size(self) -> int | None:
        return None

    def queue_depth(self) -> int:
        return 0

    def nominal_length(self) -> int | None:
        return None

    def facts(self) -> messages.LoaderFacts:
        return {"kind": "custom", "name": self.name, "place": self.place}

    def examine(self) -> None:
        """Looks once, outside any timing, for what other settings would break."""

    def profile(self, wanted: bool) -> None:
        """Starts or stops sampling the threads that work for it."""

    def report_work(self) -> list[messages.Stack]:
        """Books what those threads have done, and returns their stacks."""
        return []


class InlineSource(Source):
    """Stands in where there is nothing to replay. `generator` names one that could have been, from its start."""

    def __init__(self, generator: str | None, batch_shape: tuple[int, ...]) -> None:
        super().__init__("", frames.own_caller())
        self._generator = generator
        self.ring.largest_shape = batch_shape

    def batch_size(self) -> int | None:
        shape = self.ring.largest_shape
        return shape[0] if len(shape) > 1 else None

    def facts(self) -> messages.LoaderFacts:
        return {**super().facts(), "kind": "inline", "generator": self._generator}


class Epoch:
    """One pass over a source. Its methods are handed the iterator, since holding it would keep its workers alive."""

    # Whether a StopIteration is how the script learns of its end.
    ends_by_stopping = True

    def __init__(self, source: Source, began: float, start_seconds: float, length: int | None) -> None:
        self.source = source
        self.began = began
        self.start_seconds = start_seconds
        self.length = length
        self.delivered = 0
        # Whether the script and the iterator disagree on the position, after a replay or a restart.
        self.shifted = False
        self.has_run_out = False
        self.finished = False
        # A pass over the training data that is not for training.
        self.evaluates = False

    def fetch(self, iterator: Any) -> Any:
        """The next real batch."""
        return next(iterator)

    def outlook(self) -> str | None:
        """What ending it early would lead to, as `syntax.epoch_end` says it, where that need not be read."""
        return None

    def may_replay(self, iterator: object) -> bool:
        return True

    def note_replay(self, iterator: object) -> None:
        """The script has had a batch that this iterator did not give."""

    def discard(self, fetch: Callable[[], object], count: int) -> None:
        with contextlib.suppress(StopIteration):
            for _ in range(count):
                fetch()

    def overdue(self) -> int:
        """How many batches must be dropped for an epoch that has had its length to end."""
        return 0

    def draining(self) -> contextlib.AbstractContextManager[None]:
        """Around fetches that the script has not asked for."""
        return contextlib.nullcontext()

    def to_drain(self, iterator: object) -> Any:
        """What `loader_only` fetches from next."""
        return iterator

    def again(self, iterator: Any) -> Any:
        """An iterator for a further pass, for `loader_only`. None if there is none."""
        return None

    def rebuilding(self, previous: Epoch) -> messages.Rebuilding | None:
        """Set if this epoch is only a new start, a few batches after the last."""
        return None

    def run_out(self, iterator: Any) -> bool:
        """Brings the iterator to where its next fetch ends the epoch. False if it cannot."""
        return False

    def worker_pids(self, iterator: object) -> list[int]:
        return []

    def announce_workers(self, iterator: object) -> None:
        if pids := self.worker_pids(iterator):
            link.send("workers", pids=pids)

    def stop(self, iterator: object) -> None:
        """Ends its workers."""
