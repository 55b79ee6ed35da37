"""Counts the CPU time of the threads that pass a worker's batches on, so that it is not taken for a thread pool's."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

from ..hooks import Around

_cpu_by_thread: dict[int, float] = {}


def watch() -> None:
    """In a worker. The queue's feeder pickles each batch, and a second thread hands over each tensor's descriptor."""
    fetching = threading.get_ident()

    def marking(real: Around) -> Around:
        def marked(*arguments: object, **keywords: object) -> Any:
            try:
                return real(*arguments, **keywords)
            finally:
                if threading.get_ident() != fetching:
                    _cpu_by_thread[threading.get_ident()] = time.thread_time()

        return marked

    module: Any = sys.modules["multiprocessing.reduction"]
    dumps = marking(module.ForkingPickler.dumps.__func__)
    module.ForkingPickler.dumps = classmethod(dumps)
    module.send_handle = marking(module.send_handle)


def cpu() -> float:
    return sum(list(_cpu_by_thread.values()))
