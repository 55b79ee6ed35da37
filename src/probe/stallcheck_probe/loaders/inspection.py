"""Follows one fetch call by call: `Inspection` in `src/recording/inspection.rs`.

That slows the fetch, so it is done once, to a batch that no stage counts.
"""

from __future__ import annotations

import os
import sys
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from .. import batches, frames, messages
from ..hooks import Around
from . import crops, pools, randomness
from .unpacking import Unpacked

# A function may draw only now and then, but each look at the generators takes some 50 microseconds.
_CALLS_WATCHED = 4
_MAX_FUNCTIONS = 400
# Beyond both, following the calls takes most of the fetch's time, and there is little more to learn.
_MAX_EVENTS = 60_000
_MAX_EVENTS_A_SECOND = 300_000
_FETCHER_FILE = os.path.join("data", "_utils", "fetch.py")
_KERAS_FILE = "py_dataset_adapter.py"


class Inspector:
    def __init__(self) -> None:
        self._functions: dict[str, messages.Function] = {}
        self._calls: dict[str, int] = {}
        self._finished: set[CodeType] = set()
        self._counts_bytes: dict[CodeType, bool] = {}
        self._open: dict[FrameType, tuple[str, int]] = {}
        #: Those of them that have a generator within reach.
        self._suspects: set[FrameType] = set()
        self._unpacked = Unpacked()
        self._crops = crops.Crops()
        self._state: list[Any] = []
        # Rises whenever a generator is seen to have advanced, or may have.
        self._draws = 0
        self._events = 0
        self._made_in: messages.Place | None = None
        self._began = perf_counter()

    def run(self, fetch: Around, *arguments: object) -> Any:
        if sys.getprofile() is not None:  # The script's own profiler.
            return fetch(*arguments)
        sys.setprofile(self._on_event)
        try:
            with self._crops.watching_opencv():
                return fetch(*arguments)
        finally:
            sys.setprofile(None)
            # Where following was given up, what these went on to do is unknown.
            for name, _ in self._open.values():
                self._functions[name]["draws"] = True
            self._open.clear()
            self._suspects.clear()

    def findings(self, batch: object, in_worker: bool) -> messages.Inspection:
        return {
            "functions": list(self._functions.values()),
            "calls": self._events // 2,
            "made_in": self._made_in,
            "unpacked_bytes": self._unpacked.bytes,
            "video_frames": self._unpacked.video_frames,
            "pools": pools.with_several_threads() if in_worker else [],
            "needed_short_side": self._crops.needed_short_side(),
            "script_opens_images": self._crops.is_opened_by_script,
            "in_worker": in_worker,
            **batches.census(batch),
        }

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        self._events += 1
        try:
            if event == "call":
                self._on_call(frame)
            elif event == "return":
                self._on_return(frame, argument)
            elif event == "c_call":
                self._unpacked.note_native_call(argument)
                if argument.__name__ == "resize":  # OpenCV's has no frame to show for it.
                    self._functions.setdefault("resize", {"name": "resize"})
        except Exception:  # It would surface in the script's code. Unknown functions count as random.
            sys.setprofile(None)
        if not self._events % _MAX_EVENTS and self._events > _MAX_EVENTS_A_SECOND * (perf_counter() - self._began):
            sys.setprofile(None)

    def _on_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_name in crops.NAMES:
            self._crops.note_call(frame)
        if code in self._finished:
            return
        if frames.in_probe(code) or len(self._functions) >= _MAX_FUNCTIONS:
            self._finished.add(code)
            return
        name = frames.function_name(frame)
        self._calls[name] = self._calls.get(name, 0) + 1
        if self._calls[name] > _CALLS_WATCHED:
            if code.co_name not in frames.SHARED_METHODS:
                self._finished.add(code)
            return
        self._look_at_generators()
        caller = frame.f_back
        is_keras_item = caller and code.co_name == "__getitem__" and caller.f_code.co_filename.endswith(_KERAS_FILE)
        if is_keras_item or (code.co_name == "fetch" and code.co_filename.endswith(_FETCHER_FILE)):
            self._draws = 0  # The sampler's draws choose the samples, and do not change them.
            self._suspects.clear()
        if caller and caller.f_code.co_filename.endswith(_FETCHER_FILE) and frames.is_own_file(code.co_filename):
            self._made_in = {**frames.place(frame), "line": code.co_firstlineno}
        if name not in self._functions:
            follows = self._draws > 0 or any(map(randomness.may_have_drawn, self._suspects))
            self._functions[name] = {"name": name, "draws": False, "follows_draws": follows}
        self._open[frame] = (name, self._draws)
        if randomness.may_draw(frame):
            self._suspects.add(frame)

    def _on_return(self, frame: FrameType, result: object) -> None:
        code = frame.f_code
        if code.co_name in crops.NAMES:
            self._crops.note_return(frame, result)
        if frame in self._open:
            self._look_at_generators()
            self._draws += frame in self._suspects or randomness.may_draw(frame)
            self._suspects.discard(frame)
            name, draws_before = self._open.pop(frame)
            self._functions[name]["draws"] |= self._draws != draws_before
        if code not in self._counts_bytes:
            self._counts_bytes[code] = Unpacked.may_count(code)
        if self._counts_bytes[code]:
            self._unpacked.note_return(frame, result)

    def _look_at_generators(self) -> None:
        state = randomness.shared_state()
        self._draws += bool(self._state) and state != self._state
        self._state = state
