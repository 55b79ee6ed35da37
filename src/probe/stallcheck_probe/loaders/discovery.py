"""Watches the main thread until the loader is found: for a model at work, and for functions that look like a loader."""

from __future__ import annotations

import collections
import os
import sys
import threading
import time
from types import FrameType
from typing import Any, Callable

from .. import frames, link

_SAMPLE_EVERY = 0.01
_REPORT_EVERY = 1.5
# How long to go on looking for the model once the loader is chosen.
_LINGER = 2.0
_MODULE_FILE = os.path.join("torch", "nn", "modules", "module.py")
_LOADER_FILE = os.path.join("torch", "utils", "data", "dataloader.py")
_TRAINING_FOLDERS = (os.path.join("torch", "autograd", ""), os.path.join("torch", "optim", ""))

model: Any = None
model_seen_at = 0.0
# Whether weights have been updated, or gradients computed.
trains = False
#: Called now and then with a model that keeps running, though nothing trains and no loader has been taken.
on_idle_model: Callable[[Any], None] | None = None
fetching = False

_sleep = time.sleep
_started_in = 0
_selected_at: float | None = None


def start() -> None:
    global _started_in
    if _started_in != os.getpid():
        _started_in = os.getpid()
        threading.Thread(target=_run, name="stallcheck-discovery", daemon=True).start()


def note_selected() -> None:
    global _selected_at
    _selected_at = time.perf_counter()


def _run() -> None:
    main_id = threading.main_thread().ident or 0
    suspects, reported_at = _Suspects(), time.perf_counter()
    try:
        while _selected_at is None or (model is None and time.perf_counter() < _selected_at + _LINGER):
            _sleep(_SAMPLE_EVERY)
            _look(main_id, suspects)
            if _selected_at is None and time.perf_counter() > reported_at + _REPORT_EVERY:
                link.send("candidates", candidates=suspects.ranked(), at=_own_line(main_id))
                suspects.fade()
                if on_idle_model and model is not None and not trains and model_seen_at > reported_at:
                    on_idle_model(model)
                reported_at = time.perf_counter()
    except Exception as error:
        link.fail_in_probe(error)


@frames.OfAnotherThread()
def _own_line(thread_id: int) -> dict[str, Any] | None:
    return frames.own_place(frames.outwards(sys._current_frames().get(thread_id)))


@frames.OfAnotherThread()
def _look(thread_id: int, suspects: _Suspects) -> None:
    global model, model_seen_at
    stack = frames.outwards(sys._current_frames().get(thread_id))[::-1]
    if fetching or any(frame.f_code.co_name == "_find_and_load" for frame in stack[-12:]):
        return
    if any(frame.f_code.co_filename.endswith(_LOADER_FILE) for frame in stack):
        suspects.clear(stack)  # They wait for its workers to start, which takes long where those are spawned.
        return
    for depth, frame in enumerate(stack):
        code = frame.f_code
        if code.co_name == "_call_impl" and code.co_filename.endswith(_MODULE_FILE):
            module = frames.self_of(frame)
            if module is None or type(module).__module__.startswith("torchvision.transforms"):
                continue
            if model is None and next(module.parameters(), None) is not None:
                model = module
        elif code.co_name not in ("backward", "step") or not any(f in code.co_filename for f in _TRAINING_FOLDERS):
            continue
        model_seen_at = time.perf_counter()
        suspects.clear(stack[:depth])
        return
    suspects.count(stack)


class _Suspects:
    """The user's functions that keep being called and never lead to the model."""

    def __init__(self) -> None:
        self.samples = 0.0
        self.hits: dict[str, float] = collections.defaultdict(float)
        self.places: dict[str, dict[str, Any]] = {}
        self.cleared: set[str] = set()

    @staticmethod
    def _named(stack: list[FrameType]) -> dict[str, FrameType]:
        found = {}
        for frame in stack:
            if frames.is_own_file(frame.f_code.co_filename):
                name, module = frames.function_name(frame), frame.f_globals.get("__name__")
                if "<" not in name and not name.endswith("__init__"):
                    found[name if module == "__main__" else f"{module}:{name}"] = frame
        return found

    def count(self, stack: list[FrameType]) -> None:
        self.samples += 1
        for name, frame in self._named(stack).items():
            self.hits[name] += 1
            self.places[name] = {**frames.place(frame), "line": frame.f_code.co_firstlineno}

    def clear(self, stack: list[FrameType]) -> None:
        self.samples += 1
        self.cleared.update(n for n, f in self._named(stack).items() if not f.f_code.co_flags & frames.GENERATOR_FLAG)

    def ranked(self) -> list[dict[str, Any]]:
        shares = {name: hits / self.samples for name, hits in self.hits.items() if name not in self.cleared}
        # What is always on the stack is the loop, not its loader.
        likely = sorted((name for name in shares if shares[name] > 0.005), key=lambda n: (shares[n] > 0.99, -shares[n]))
        return [{"name": name, "place": self.places[name], "share": shares[name]} for name in likely[:4]]

    def fade(self) -> None:
        """Start-up code gives way to what runs now."""
        self.samples /= 4
        for name in self.hits:
            self.hits[name] /= 4
