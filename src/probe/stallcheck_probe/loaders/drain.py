"""The `loader_only` stage: fetches with no model."""

from __future__ import annotations

from time import perf_counter
from typing import Any

from ..step.window import Restart, Window
from .fetcher import Fetcher
from .source import Epoch


def drain(fetcher: Fetcher, window: Window, restart: Restart, epoch: Epoch, iterator: Any) -> Any:
    """Fills the window, through epoch ends. Returns the iterator that it has got to."""
    source, just_restarted = epoch.source, False
    while window.batches < window.target:
        entered = perf_counter()
        try:
            batch = fetcher.fetch(epoch, iterator)
        except StopIteration:
            if just_restarted:  # A stream that cannot rewind.
                break
            iterator, just_restarted = epoch.again(iterator), True
            epoch.announce_workers(iterator)
            restart.begin(perf_counter() - entered, source.workers(), epoch.length)
            window.excluded += restart.seconds
            continue
        just_restarted = False
        fetcher.fetch_from_companions()
        restart.book_wait(window, perf_counter() - entered)
        window.count(source.batch_size() or source.ring.rows_of(batch))
    return iterator
