"""Puts changes into force, and takes them back for the next trial or when they fail."""

from __future__ import annotations

from time import perf_counter

from .. import ending, messages
from ..hooks import Undo
from ..loaders.source import Epoch
from . import catalogue, loader_settings


class Trial:
    def __init__(self) -> None:
        self.active = False
        self._error: str | None = None
        self._undos: list[Undo] = []

    def begin(self, epoch: Epoch, iterator: object, changes: list[messages.Toggle]) -> float | None:
        """Returns the seconds that the loader took to start, or None if the trial had to be abandoned."""
        epoch.stop(iterator)
        began = perf_counter()
        epoch.shifted = self.active = True
        epoch.has_run_out = False
        self._undo()
        try:
            for change in changes:
                self._undos.append(catalogue.APPLY[change["id"]](epoch.source, change.get("value")))
            self._undos.append(loader_settings.limit_waiting(epoch.source))
            loader_settings.restart(epoch, iterator, on_trial=True)
        except Exception as error:
            self.abandon(epoch, iterator, error)
            return None
        epoch.announce_workers(iterator)
        return perf_counter() - began

    def abandon(self, epoch: Epoch, iterator: object, error: Exception) -> None:
        self.active, self._error = False, ending.last_line(error)
        epoch.stop(iterator)
        self._undo()
        loader_settings.restart(epoch, iterator, on_trial=False)
        epoch.announce_workers(iterator)

    def _undo(self) -> None:
        while self._undos:
            self._undos.pop()()

    def take_error(self) -> str | None:
        """Why the trial was abandoned, once."""
        error, self._error = self._error, None
        return error
