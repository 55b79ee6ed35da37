"""Watches the main thread until the loader is found: for a model at work, and for functions that look like a loader."""

from __future__ import annotations

import collections
import os
import threading
import time
from types import FrameType

from .. import frames, link, messages
from ..process import process

_SAMPLE_EVERY = 0.01
_REPORT_EVERY = 1.5
# How long to go on looking for the model once the loader is chosen.
_LINGER = 2.0
_MODULE_FILE = os.path.join("torch", "nn", "modules", "module.py")
_LOADER_FILE = os.path.join("torch", "utils", "data", "dataloader.py")
_TRAINING_FOLDERS = (os.path.join("torch", "autograd", ""), os.path.join("torch", "optim", ""))


_sleep = time.sleep


def start() -> None:
    if process.is_first("discovery"):
        threading.Thread(target=_run, name="stallcheck-discovery", daemon=True).start()


def _run() -> None:
    main_id = threading.main_thread().ident or 0
    suspects, reported_at = _Suspects(), time.perf_counter()
    try:
        while (selected := process.loader_selected_at) is None or (
            process.model is None and time.perf_counter() < selected + _LINGER
        ):
            _sleep(_SAMPLE_EVERY)
            _look(main_id, suspects)
            if process.loader_selected_at is None and time.perf_counter() > reported_at + _REPORT_EVERY:
                link.send("candidates", candidates=suspects.ranked(), at=_own_line(main_id))
                suspects.fade()
                is_idle = not process.trains and process.model_seen_at > reported_at
                if is_idle and process.on_idle_model and process.model is not None:
                    process.on_idle_model(process.model)
                reported_at = time.perf_counter()
    except Exception as error:
        link.fail_in_probe(error)


@frames.OfAnotherThread()
def _own_line(thread_id: int) -> messages.Place | None:
    return frames.own_place(frames.of_thread(thread_id))


@frames.OfAnotherThread()
def _look(thread_id: int, suspects: _Suspects) -> None:
    stack = frames.of_thread(thread_id)[::-1]
    if process.is_fetching or any(frame.f_code.co_name == "_find_and_load" for frame in stack[-12:]):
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
            if process.model is None and next(module.parameters(), None) is not None:
                process.model = module
        elif code.co_name not in ("backward", "step") or not any(f in code.co_filename for f in _TRAINING_FOLDERS):
            continue
        process.model_seen_at = time.perf_counter()
        suspects.clear(stack[:depth])
        return
    suspects.count(stack)


class _Suspects:
    """The user's functions that keep being called and never lead to the model."""

    def __init__(self) -> None:
        self.samples = 0.0
        self.hits: dict[str, float] = collections.defaultdict(float)
        self.places: dict[str, messages.Place] = {}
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

    def ranked(self) -> list[messages.Candidate]:
        shares = {name: hits / self.samples for name, hits in self.hits.items() if name not in self.cleared}
        # What is always on the stack is the loop, not its loader.
        likely = sorted((name for name in shares if shares[name] > 0.005), key=lambda n: (shares[n] > 0.99, -shares[n]))
        return [{"name": name, "place": self.places[name], "share": shares[name]} for name in likely[:4]]

    def fade(self) -> None:
        """Start-up code gives way to what runs now."""
        self.samples /= 4
        for name in self.hits:
            self.hits[name] /= 4
