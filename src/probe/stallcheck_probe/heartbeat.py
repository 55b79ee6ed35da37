"""Tells the supervisor once a second where the training thread is, so that a hang can be named."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from . import frames, link, ranks
from .step import devices

_EVERY = 1.0
_COLLECTIVE_FILES = tuple(
    os.path.join("torch", *parts) for parts in (("distributed", ""), ("autograd", ""), ("nn", "parallel", ""))
)

fetches = 0

_started_in = 0


def start() -> None:
    global _started_in
    if _started_in != os.getpid():
        _started_in = os.getpid()
        beats = _heartbeats(threading.get_ident())
        threading.Thread(target=link.send_heartbeats, args=(beats,), name="stallcheck-heartbeat", daemon=True).start()


def _heartbeats(thread_id: int) -> Iterator[dict[str, Any]]:
    last_fetches = -1
    for beat in itertools.count():
        heartbeat = {"rank": ranks.rank, "beat": beat, "fetches": fetches, **_whereabouts(thread_id)}
        if ranks.world_size > 1 and fetches == last_fetches and devices.has_work_queued():
            # NCCL waits on the GPU, so the host stops at whichever line next reads a result.
            heartbeat["waits_for_others"] = True
        yield heartbeat
        if ranks.supervisors > 1:
            # The store goes with the node that hosts it.
            with contextlib.suppress(RuntimeError):
                ranks.store.set(f"heartbeat/{ranks.rank}", json.dumps(heartbeat))
                if ranks.rank == 0 and fetches == last_fetches:
                    yield from _of_others()
        last_fetches = fetches
        time.sleep(_EVERY)


@frames.OfAnotherThread()
def _whereabouts(thread_id: int) -> dict[str, Any]:
    stack = frames.outwards(sys._current_frames().get(thread_id))
    waits = bool(stack) and (
        stack[0].f_code.co_filename == ranks.__file__
        or any(frame.f_code.co_filename == link.__file__ for frame in stack[:3])
        or any(part in stack[0].f_code.co_filename for part in _COLLECTIVE_FILES)
    )
    return {"place": frames.own_place(stack), "waits_for_others": waits}


def _of_others() -> Iterator[dict[str, Any]]:
    for key in (f"heartbeat/{rank}" for rank in range(1, ranks.world_size)):
        if ranks.store.check([key]):
            yield json.loads(ranks.store.get(key))
