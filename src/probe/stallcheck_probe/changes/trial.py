"""Puts a change into force, and takes it back when it fails."""

from __future__ import annotations

from time import perf_counter
from typing import Any

from .. import ending
from ..loaders.source import Epoch
from . import loader_settings


class Trial:
    def __init__(self) -> None:
        self.active = False
        self._error: str | None = None

    def begin(self, epoch: Epoch, iterator: Any, settings: dict[str, Any]) -> float | None:
        """Returns the seconds that the loader took to start, or None if the trial had to be abandoned."""
        epoch.stop(iterator)
        began = perf_counter()
        epoch.shifted = self.active = True
        epoch.has_run_out = False
        try:
            loader_settings.apply(epoch, iterator, settings)
        except Exception as error:
            self.abandon(epoch, iterator, error)
            return None
        epoch.announce_workers(iterator)
        return perf_counter() - began

    def abandon(self, epoch: Epoch, iterator: Any, error: Exception) -> None:
        self.active, self._error = False, ending.last_line(error)
        epoch.stop(iterator)
        loader_settings.undo(epoch, iterator)
        epoch.announce_workers(iterator)

    def take_error(self) -> str | None:
        """Why the trial was abandoned, once."""
        error, self._error = self._error, None
        return error
