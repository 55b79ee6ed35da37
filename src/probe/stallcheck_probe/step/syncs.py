"""Finds each line at which the host waits for a CUDA device: `Sync` in `src/recording/step.rs`."""

from __future__ import annotations

import collections
import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from .. import frames, hooks, messages
from . import devices

_MOST_LINES = 12


class Syncs:
    def __init__(self) -> None:
        self._counts: collections.Counter[tuple[str, int, str] | None] = collections.Counter()
        # It is made during a fetch. In a framework, this line of the user's runs the whole training.
        self._around_loop = frames.own_caller()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        cuda = devices.cuda()
        with contextlib.ExitStack() as undo:
            if cuda and devices.cuda_in_use():
                undo.enter_context(warnings.catch_warnings())
                warnings.simplefilter("always")
                warnings.showwarning = self._on_warning
                undo.callback(cuda.set_sync_debug_mode, cuda.get_sync_debug_mode())
                cuda.set_sync_debug_mode("warn")
                undo.enter_context(hooks.around(cuda, "synchronize", self._on_call))  # It draws no warning.
            yield

    def _on_warning(self, message: object, *_: object, **__: object) -> None:
        if "called a synchronizing" in str(message):
            self._note()

    def _on_call(self, real: Any, *arguments: Any, **keywords: Any) -> None:
        self._note()
        real(*arguments, **keywords)

    def _note(self) -> None:
        is_ours = any(frame.f_code is devices.synchronize.__code__ for frame in frames.outwards(sys._getframe()))
        if not is_ours:
            place = self._place()
            self._counts[(place["file"], place["line"], place["function"]) if place else None] += 1

    def _place(self) -> messages.Place | None:
        own = frames.own_caller()
        if own != self._around_loop:
            return own
        for frame in frames.outwards(sys._getframe()):
            package = frames.package_of(frame)
            if package not in ("torch", "warnings") and not frames.in_probe(frame.f_code):
                return frames.place(frame)
        return own

    def findings(self, steps: int) -> list[messages.Sync]:
        most = self._counts.most_common(_MOST_LINES)
        return [{"place": frames.at(*place) if place else None, "per_step": count / steps} for place, count in most]
