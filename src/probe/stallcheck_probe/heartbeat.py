"""Tells the supervisor once a second where the training thread is, so that a hang can be named."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
import time
from collections.abc import Iterator

from . import frames, link, messages, ranks
from .process import process
from .step import devices

_EVERY = 1.0
_COLLECTIVE_FILES = tuple(
    os.path.join("torch", *parts) for parts in (("distributed", ""), ("autograd", ""), ("nn", "parallel", ""))
)


def start() -> None:
    if process.is_first("heartbeat"):
        beats = _heartbeats(threading.get_ident())
        threading.Thread(target=link.send_heartbeats, args=(beats,), name="stallcheck-heartbeat", daemon=True).start()


def _heartbeats(thread_id: int) -> Iterator[messages.Heartbeat]:
    last_fetches = -1
    for beat in itertools.count():
        heartbeat = _heartbeat(thread_id, beat)
        if process.world_size > 1 and process.fetches == last_fetches and devices.has_work_queued():
            # NCCL waits on the GPU, so the host stops at whichever line next reads a result.
            heartbeat["waits_for_others"] = True
        yield heartbeat
        if process.supervisors > 1:
            # The store goes with the node that hosts it.
            with contextlib.suppress(RuntimeError):
                process.store.set(f"heartbeat/{process.rank}", json.dumps(heartbeat))
                if process.rank == 0 and process.fetches == last_fetches:
                    yield from _of_others()
        last_fetches = process.fetches
        time.sleep(_EVERY)


@frames.OfAnotherThread()
def _heartbeat(thread_id: int, beat: int) -> messages.Heartbeat:
    stack = frames.of_thread(thread_id)
    waits = bool(stack) and (
        stack[0].f_code.co_filename == ranks.__file__
        or any(frame.f_code.co_filename == link.__file__ for frame in stack[:3])
        or any(part in stack[0].f_code.co_filename for part in _COLLECTIVE_FILES)
    )
    return {
        "rank": process.rank,
        "beat": beat,
        "fetches": process.fetches,
        "place": frames.own_place(stack),
        "waits_for_others": waits,
    }


def _of_others() -> Iterator[messages.Heartbeat]:
    for key in (f"heartbeat/{rank}" for rank in range(1, process.world_size)):
        if process.store.check([key]):
            yield json.loads(process.store.get(key))
