"""Tells a listener when the chosen functions and lines begin and end, and with what."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Callable, Protocol

from .. import frames, messages
from ..step import call_path
from . import statements

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

#: Takes the result of a call that has begun.
Ending = Callable[[object], None]


class Listener(Protocol):
    def __call__(self, site: int, frame: FrameType, inputs: list[object]) -> Ending | None:
        """`site` is an index into the sites that are watched."""


class Watcher:
    def __init__(self, sites: list[messages.Site]) -> None:
        self._sites = sites
        self._files = {site["file"] for site in sites}
        self._by_code: dict[CodeType, list[int]] = {}
        self._statements = {
            index: statements.at(site["file"], line) for index, site in enumerate(sites) if (line := site.get("line"))
        }
        self._listener: Listener = lambda site, frame, inputs: None
        # A site is open in one frame at a time, so a recursive function counts once.
        self._open: dict[int, tuple[FrameType, Ending | None]] = {}
        self._followed: dict[FrameType, list[int]] = {}
        self._raising: FrameType | None = None

    @contextlib.contextmanager
    def running(self, listener: Listener, in_loop: bool = False) -> Iterator[None]:
        """`in_loop` also follows the functions that are under way. Nothing is seen under a debugger."""
        if sys.gettrace() is not None or not self._sites:
            yield
            return
        self._listener = listener
        for frame in call_path.inwards(sys._getframe()) if in_loop else ():
            if lines := [site for site in self._sites_of(frame) if self._statements.get(site)]:
                self._followed[frame], frame.f_trace = lines, self._on_event
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)
            for frame in self._followed:
                frame.f_trace = None
            self._followed.clear()
            self._open.clear()
            self._raising = None

    def _sites_of(self, frame: FrameType) -> list[int]:
        code = frame.f_code
        if code not in self._by_code:
            self._by_code[code] = [
                index
                for index, site in enumerate(self._sites)
                if site["file"] == code.co_filename and site["function"].rpartition(".")[2] == code.co_name
            ]
        closed = [site for site in self._by_code[code] if site not in self._open]
        return [site for site in closed if self._sites[site]["function"] == frames.function_name(frame)]

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if code.co_filename not in self._files or not (sites := self._sites_of(frame)):
            return None
        lines = self._followed[frame] = [site for site in sites if self._statements.get(site)]
        frame.f_trace_lines = bool(lines)
        for site in (site for site in sites if site not in self._statements and not code.co_flags & _SUSPENDS):
            # What a closure has captured is an input too.
            self._begin(site, frame, list(frame.f_locals.values()))
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "exception":
            self._raising = frame
            return self._on_event
        has_raised = self._raising is frame
        if has_raised:
            self._raising = None
        for site in [site for site, (owner, _) in self._open.items() if owner is frame]:
            statement = self._statements.get(site)
            if event == "return" or (statement and frame.f_lineno not in statement.lines):
                ending = self._open.pop(site)[1]
                if ending and not has_raised:
                    assigned = statements.values(frame, statement.assigns) if statement and statement.assigns else None
                    with contextlib.suppress(Exception):  # It would surface in the script's code.
                        ending(argument if assigned is None else assigned)
        if event == "return":
            self._followed.pop(frame, None)
        for site in self._followed.get(frame, ()):
            statement = self._statements[site]
            if statement and site not in self._open and frame.f_lineno in statement.lines:
                self._begin(site, frame, statements.values(frame, statement.reads))
        return self._on_event

    def _begin(self, site: int, frame: FrameType, inputs: list[object]) -> None:
        self._open[site] = (frame, None)
        with contextlib.suppress(Exception):  # An input may raise at a mere look.
            self._open[site] = (frame, self._listener(site, frame, inputs))
