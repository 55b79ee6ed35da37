"""Notes what each thread and worker does while `--trace` is on: `Span` in `src/recording/step.rs`."""

from __future__ import annotations

import time

from . import link, messages
from .process import process

FLAG = "trace"


def begin() -> None:
    process.spans, process.stepped_at = [], time.time()
    link.set_flag(FLAG)


def end() -> list[messages.Span]:
    link.set_flag(FLAG, False)
    found, process.spans = process.spans or [], None
    return found


def span(lane: str, name: str, start: float, seconds: float) -> messages.Span:
    return {"lane": lane, "name": name, "start": start, "seconds": seconds}


def note_step() -> None:
    if process.spans is not None:
        began, process.stepped_at = process.stepped_at, time.time()
        process.spans.append(span("steps", "step", began, process.stepped_at - began))


def note_fetch(seconds: float, worker: int | None) -> None:
    """One that has just ended."""
    if worker is None and process.spans is not None:
        process.spans.append(span("loader", "fetch", time.time() - seconds, seconds))
    elif worker is not None and process.wants_trace and link.flag_is_set(FLAG):
        link.send("spans", spans=[span(f"worker {worker}", "make a batch", time.time() - seconds, seconds)])
