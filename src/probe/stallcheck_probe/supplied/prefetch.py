"""Makes a loop's batches ahead of time. `stallcheck fix` added this file, and it needs only the standard library.

Batches come in their order, and an error is raised where its batch is asked for. A call whose arguments are not those
that were foreseen is made on the spot. In processes, each call has random numbers of its own. They follow from the
script's seeds, whichever worker makes the call.
"""

from __future__ import annotations

import collections
import contextlib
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
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, Callable

_calls_made = itertools.count()
_END = object()


def ahead(items: Iterable[Any], foresee: Callable[[Any], Any], workers: int, in_threads: bool = False) -> Iterator[Any]:
    """`foresee` gives the call that the loop will make for an item. Yields each item with a function that makes it."""
    # Elsewhere a fork is unsafe or missing, and each worker imports the script anew.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ThreadPoolExecutor(workers) if in_threads else ProcessPoolExecutor(workers, context, _start_worker)
    pending: collections.deque[tuple[Any, _Loaded]] = collections.deque()
    items, digests = iter(items), _digest_of_generators()
    try:
        while True:
            try:
                item = next(items)
            except Exception as end:
                while pending:
                    yield from _hand_over(*pending.popleft())
                if isinstance(end, StopIteration):
                    return
                raise
            pending.append((item, loaded := _Loaded()))
            with contextlib.suppress(Exception):  # The loop may skip this item, or else it meets the error itself.
                loaded.call = pickle.dumps(foresee(item))
                loaded.future = pool.submit(_make, loaded.call, None if in_threads else _next_seeds(digests))
            if len(pending) > 2 * workers:
                yield from _hand_over(*pending.popleft())
    finally:
        pool.shutdown(cancel_futures=True)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    return function, args, kwargs


class _Loaded:
    call = b""
    future: Future[Any] | None = None

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_foreseen = False
        with contextlib.suppress(Exception):
            is_foreseen = pickle.dumps(call(function, *args, **kwargs)) == self.call
        if not (self.future and is_foreseen):
            return function(*args, **kwargs)
        future, self.future = self.future, None  # A second call must draw anew.
        return future.result()


def _hand_over(item: Any, loaded: _Loaded) -> Iterator[tuple[Any, _Loaded]]:
    yield item, loaded
    if loaded.future:
        loaded.future.cancel()  # A loop that resumes may skip thousands.
        loaded.future = None


def in_background(generator: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """Has a thread make a generator's next batch while the loop works on this one."""

    @functools.wraps(generator)
    def batches(*args: Any, **kwargs: Any) -> Iterator[Any]:
        made = generator(*args, **kwargs)
        batch = next(made, _END)  # A shuffle at its start draws what it would have.
        with ThreadPoolExecutor(1) as pool:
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


def _next_seeds(digests: bytes) -> list[int]:
    number = b"%d" % next(_calls_made)
    return [int(hashlib.sha256(digests[at : at + 32] + number).hexdigest(), 16) for at in (0, 32, 64)]


def _make(pickled: bytes, seeds: list[int] | None) -> Any:
    function, args, kwargs = pickle.loads(pickled)
    if seeds:
        _seed(seeds)
    return function(*args, **kwargs)


def _seed(seeds: list[int]) -> None:
    if python := sys.modules.get("random"):
        python.seed(seeds[0])
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed([seeds[1] % 2**32, seeds[1] >> 224])
    if cv2 := sys.modules.get("cv2"):
        cv2.setRNGSeed(seeds[1] % 2**31)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
        torch.default_generator.manual_seed(seeds[2] % 2**63)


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
