"""Makes a loop's batches ahead of time. `stallcheck fix` added this file, and it needs only the standard library.

Batches come in their order, and an error is raised where its batch is asked for. In processes, each call has random
numbers of its own. They follow from the script's seeds, whichever worker makes the call.
"""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import hashlib
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Callable

_calls_made = itertools.count()
_END = object()


class Call:
    """A call that is yet to be made."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.make = functools.partial(function, *args, **kwargs)


def ahead(calls: Iterable[tuple[Any, Call]], workers: int, in_threads: bool = False) -> Iterator[tuple[Any, Any]]:
    """For each item and its call, yields the item and a function that waits for the call's result."""
    # Elsewhere a fork is unsafe or missing, and each worker imports the script anew.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool: concurrent.futures.Executor = (
        concurrent.futures.ThreadPoolExecutor(workers)
        if in_threads
        else concurrent.futures.ProcessPoolExecutor(workers, context, _start_worker)
    )
    pending: collections.deque[tuple[Any, Any]] = collections.deque()
    calls, seeds = iter(calls), _digest_of_generators()
    try:
        while True:
            try:
                item, call = next(calls)
                # Pickled at once, since the loop may go on to change the arguments.
                job = call.make if in_threads else functools.partial(_seeded, _next_seed(seeds), pickle.dumps(call))
            except Exception as end:
                while pending:
                    yield from _hand_over(*pending.popleft())
                if isinstance(end, StopIteration):
                    return
                raise
            pending.append((item, pool.submit(job)))
            if len(pending) > 2 * workers:
                yield from _hand_over(*pending.popleft())
    finally:
        pool.shutdown(cancel_futures=True)


def _hand_over(item: Any, future: concurrent.futures.Future[Any]) -> Iterator[tuple[Any, Any]]:
    yield item, future.result
    future.cancel()  # A loop that resumes may skip thousands.


def in_background(generator: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """Has a thread make a generator's next batch while the loop works on this one."""

    @functools.wraps(generator)
    def batches(*args: Any, **kwargs: Any) -> Iterator[Any]:
        made = generator(*args, **kwargs)
        batch = next(made, _END)  # A shuffle at its start draws what it would have.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            while batch is not _END:
                following = pool.submit(next, made, _END)
                yield batch
                batch = following.result()

    return batches


def _digest_of_generators() -> bytes:
    """It draws nothing, so the loop's own random numbers stay as they were."""
    python, numpy, torch = map(sys.modules.get, ("random", "numpy.random", "torch"))
    # A script may seed only some of them, so each library's seeds follow from its own state.
    states = (python and python.getstate(), numpy and numpy.get_state(), torch and torch.get_rng_state().tolist())
    return b"".join(hashlib.sha256(pickle.dumps(state)).digest() for state in states)


def _next_seed(digests: bytes) -> list[int]:
    number = b"%d" % next(_calls_made)
    return [int(hashlib.sha256(digests[at : at + 32] + number).hexdigest(), 16) for at in (0, 32, 64)]


def _seeded(seeds: list[int], pickled: bytes) -> Any:
    call = pickle.loads(pickled)
    if python := sys.modules.get("random"):
        python.seed(seeds[0])
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed([seeds[1] % 2**32, seeds[1] >> 224])
    if cv2 := sys.modules.get("cv2"):
        cv2.setRNGSeed(seeds[1] % 2**31)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
        torch.default_generator.manual_seed(seeds[2] % 2**63)
    return call.make()


def _start_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    # Ctrl-C and a scheduler's signals are the training process's to handle. It may save a checkpoint on them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
