"""Fetches real batches from the script's loaders."""

from __future__ import annotations

from typing import Any, Callable

from ..process import process
from . import dispatch
from .selection import Selection
from .source import Epoch, NoBatch, Source


class Fetcher:
    """`recover` is asked about each error of a loader, and returns whether to fetch again."""

    def __init__(self, selection: Selection, recover: Callable[[Epoch, Any, Exception], bool]) -> None:
        self._selection = selection
        self._recover = recover
        # Where each companion has got to.
        self.companions: dict[Source, tuple[Epoch, Any]] = {}
        # What the script's own code last raised, as opposed to the probe's.
        self.script_error: BaseException | None = None

    def fetch(self, epoch: Epoch, iterator: Any) -> Any:
        feeds_step = self._selection.includes(epoch.source)
        metered = feeds_step and not (epoch.source.workers() or epoch.source.works_elsewhere)
        try:
            return process.meter.measure(epoch.fetch, iterator) if metered else epoch.fetch(iterator)
        except (StopIteration, NoBatch):
            raise
        except Exception as error:
            if self._recover(epoch, iterator, error):
                return self.fetch(epoch, iterator)
            self.script_error = error
            raise
        finally:
            if feeds_step:
                dispatch.collect(iterator)

    def pass_on(self, epoch: Epoch, iterator: object) -> Any:
        """A fetch that is no part of any step."""
        try:
            return epoch.fetch(iterator)
        except Exception as error:
            self.script_error = error
            raise

    def discard(self, epoch: Epoch, iterator: object, count: int) -> None:
        """Drops batches that the workers made ahead of time."""
        if count:
            epoch.shifted = True
            epoch.discard(lambda: self.fetch(epoch, iterator), count)

    def run_out(self, epoch: Epoch, iterator: Any) -> None:
        try:
            epoch.has_run_out = epoch.run_out(iterator)
        except Exception as error:
            self.script_error = error
            raise

    def fetch_from_companions(self) -> None:
        """One batch of each, through the ends of their epochs."""
        for source in self._selection.companions:
            if source not in self.companions:
                continue
            epoch, iterator = self.companions[source]
            try:
                self.fetch(epoch, iterator)
            except (StopIteration, NoBatch):
                iterator = epoch.again(iterator)
                if iterator is None:
                    del self.companions[source]
                    continue
                self.companions[source] = (epoch, iterator)
                epoch.announce_workers(iterator)
