"""Runs each fetch under its batch's seed, in a worker or in the training process."""

from __future__ import annotations

import json
import sys
import threading
from types import ModuleType
from typing import Any, NamedTuple

from .. import hooks
from ..hooks import Around
from ..state import generators, watch
from .seeds import Stream

_here = threading.local()


class Order(NamedTuple):
    """Goes to a worker in place of a batch's indices."""

    indices: Any
    #: What the seed is made from.
    key: tuple[int, int]
    #: Each worker seeds only its first batch, and draws the later ones as it would unobserved.
    seeds_only_first: bool = False


def is_fetching() -> bool:
    return getattr(_here, "fetching", False)


def install(utils: ModuleType) -> None:
    for fetcher in (utils.fetch._MapDatasetFetcher, utils.fetch._IterableDatasetFetcher):
        hooks.around(fetcher, "fetch", _fetch)

    def init(real_init: Around, self: object, *arguments: object) -> None:
        with Stream([], "iter").drawing():  # An `__iter__` that is no generator may shuffle at once.
            real_init(self, *arguments)

    hooks.around(utils.fetch._IterableDatasetFetcher, "__init__", init)


def _fetch(real: Around, self: Any, order: object) -> Any:
    """Returns the batch, and notes on it as text, which pinning leaves alone."""
    if not isinstance(order, Order):
        return real(self, order)
    is_first, self._stallcheck_has_fetched = not hasattr(self, "_stallcheck_has_fetched"), True
    notes: dict[str, Any] = {
        "worker": getattr(sys.modules["torch.utils.data._utils.worker"]._worker_info, "id", 0),
        "is_first": is_first,
        "tickets": {},
    }
    _here.fetching = True
    try:
        if order.seeds_only_first and not is_first:
            return real(self, order.indices), json.dumps(notes)
        reached = watch.graph_of(self)
        stream = Stream([generators.of(each.value, each.path) for each in reached.generators()], *order.key)
        with stream.drawing():
            batch = real(self, order.indices)
    finally:
        _here.fetching = False
    notes["tickets"] = stream.tickets({each.path for each in watch.drawn_from(reached, set())})
    return batch, json.dumps(notes)
