"""The `loader_only` stage: fetches with no model."""

from __future__ import annotations

import math
from time import perf_counter
from typing import Any

from ..loaders.fetcher import Fetcher
from ..loaders.source import Epoch, NoBatch
from .window import Restart, Window


def drain(fetcher: Fetcher, window: Window, restart: Restart, epoch: Epoch, iterator: object) -> Any:
    """Fills the window, through epoch ends. Returns the iterator that it has got to, or None once it has run dry."""
    source, just_restarted = epoch.source, False
    last_batch_at = perf_counter()
    with epoch.draining():
        while iterator is not None and window.fetches < math.ceil(window.target * window.fetches_per_step):
            entered = perf_counter()
            try:
                batch = fetcher.fetch(epoch, epoch.to_drain(iterator))
            except (StopIteration, NoBatch):
                iterator, just_restarted = None if just_restarted else epoch.again(iterator), True
                if iterator is not None:
                    epoch.announce_workers(iterator)
                    restart.begin(perf_counter() - entered, source.workers(), epoch.length)
                    window.excluded += restart.seconds
                    last_batch_at = perf_counter()
                continue
            just_restarted = False
            fetcher.fetch_from_companions()
            restart.book_wait(window, perf_counter() - entered)
            window.count(source.batch_size() or source.ring.rows_of(batch))
            last_batch_at = perf_counter()
        if iterator is not None:
            return iterator
    window.excluded += perf_counter() - last_batch_at
    return None
