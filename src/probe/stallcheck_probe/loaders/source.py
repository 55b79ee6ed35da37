"""A loader as the conductor sees it, whatever library it comes from."""

from __future__ import annotations

from typing import Any

from .. import link
from .ring import Ring


class Source:
    """A loader, over all its epochs."""

    def __init__(self, name: str, place: dict[str, Any] | None) -> None:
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

    def workers(self) -> int:
        return 0

    def batch_size(self) -> int | None:
        return None

    def queue_depth(self) -> int:
        return 0

    def nominal_length(self) -> int | None:
        return None

    def facts(self) -> dict[str, Any]:
        return {"kind": "custom", "name": self.name, "place": self.place}


class Epoch:
    """One pass over a source. Its methods are handed the iterator, since holding it would keep its workers alive."""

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

    def fetch(self, iterator: Any) -> Any:
        """The next real batch."""
        return next(iterator)

    def again(self, iterator: Any) -> Any:
        """An iterator for a further pass, for `loader_only`."""
        return iter(())

    def run_out(self, iterator: Any) -> bool:
        """Brings the iterator to where its next fetch ends the epoch. False if it cannot."""
        return False

    def worker_pids(self, iterator: Any) -> list[int]:
        return []

    def announce_workers(self, iterator: Any) -> None:
        if pids := self.worker_pids(iterator):
            link.send("workers", pids=pids)

    def stop(self, iterator: Any) -> None:
        """Ends its workers."""
