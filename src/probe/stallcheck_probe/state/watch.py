"""Says what a loader's workers would break: `SharedState` in `src/recording/facts.rs`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from .. import messages, pytorch
from . import generators, graph, refetch
from .graph import Graph, Value
from .uses import Use, Uses

_MOST_NAMED = 8


class Shared(NamedTuple):
    hazard: messages.Hazard
    value: Value
    use: Use | None

    def facts(self) -> messages.SharedState:
        return {"hazard": self.hazard, "name": self.value.path, "place": self.use and self.use.place()}


def graph_of(loader: pytorch.DataLoader) -> Graph:
    """Of a DataLoader, or of the fetcher in one of its workers."""
    return Graph(dataset=loader.dataset, collate_fn=loader.collate_fn)


def drawn_from(reached: Graph, changed: set[str]) -> list[Value]:
    """A generator that the fetch names may be drawn from only now and then."""
    return [
        each for each in reached.generators() if each.path in changed or (each.is_own and each.name in reached.names)
    ]


class Watch:
    """Made before the loader's first fetch."""

    def __init__(self, loader: pytorch.DataLoader) -> None:
        self._first = graph_of(loader).fingerprints()
        #: What the first fetch opened. A worker must open its own.
        self.opened_lazily: list[Value] = []
        #: Whether a sample comes sooner the second time, from a file that the first time left.
        self.caches_on_disk = False

    def in_loop(self, loader: pytorch.DataLoader, is_stream: bool, stack: list[FrameType]) -> list[Shared]:
        """After the first steps, from inside a fetch. It fetches samples itself only where something has changed."""
        reached = graph_of(loader)
        uses, changed = Uses(reached), refetch.changes(self._first, reached.fingerprints())
        found = [*_changed_by_loop(reached, uses, stack), *_trained(reached, uses, changed)]
        # With workers, a fetch here could open a file that the next epoch's workers would then share.
        if not loader.num_workers:
            suspects = _suspects(reached, uses, changed)
            tried = refetch.run(loader, lambda: graph_of(loader), set()) if suspects and not is_stream else None
            found += self._changed_by_fetch(loader, changed, tried)
            explained = {each.value.path for each in found} | (
                tried.changed | tried.changed_at_first if tried else changed
            )
            for each in (each for each in suspects if each.is_own and each.name in reached.names):
                if (
                    each.path in changed
                    and self._first.get(each.path) is not None
                    and not _is_beside(each.path, explained)
                ):
                    found.append(Shared("step_state", each, uses.mention(each.name)))
        return _first_of_each(found)

    def at_end(self, loader: pytorch.DataLoader, is_stream: bool, met: set[int]) -> list[Shared]:
        """Once the script is done, when a fetch here can harm nothing."""
        reached = graph_of(loader)
        changed = refetch.changes(self._first, reached.fingerprints())
        tried = None if is_stream else refetch.run(loader, lambda: graph_of(loader), met)
        self.caches_on_disk = bool(tried and tried.is_faster and tried.reads_other_files)
        return _first_of_each(
            [*self._changed_by_fetch(loader, changed, tried), *_trained(reached, Uses(reached), changed)]
        )

    def _changed_by_fetch(
        self, loader: pytorch.DataLoader, changed: set[str], tried: refetch.Refetch | None
    ) -> list[Shared]:
        reached = graph_of(loader)
        uses, values = Uses(reached), reached.values.values()
        accumulated = uses.accumulated()
        # A library that makes one at the start of a pass does so in each worker too.
        inherited = [each for each in drawn_from(reached, changed) if each.is_own or each.path in self._first]
        if getattr(getattr(loader, "worker_init_fn", None), "__module__", "").startswith("monai."):
            inherited = [each for each in inherited if each.name != "R"]  # That seeds each transform anew.
        found = [Shared("own_generator", each, uses.mention(each.name)) for each in inherited]
        for each in (each for each in values if graph.is_handle(each.value)):
            if self._first.get(each.path) is None:
                self.opened_lazily.append(_holder(reached, each, self._first))
            elif graph.is_file(each.value) and (each.path in changed or each.name in reached.names):
                if not each.value.closed and each.value not in (sys.stdout, sys.stderr):
                    is_log = each.value.writable() and not each.value.readable()
                    found.append(Shared("fetch_state" if is_log else "open_file", each, uses.mention(each.name)))
            elif type(each.value).__module__.startswith("h5py."):
                found.append(Shared("open_hdf5_handle", each, uses.mention(each.name)))
        # What was set up once is no state of the fetches.
        changed = tried.changed if tried else {path for path in changed if self._first.get(path) is not None}
        for each in _suspects(reached, uses, changed):
            if kind := _hazard(each, each.path in changed, each.name in accumulated, uses, tried):
                found.append(Shared(kind, each, accumulated.get(each.name) or uses.mention(each.name)))
        return found

    def close_opened_since(self, loader: pytorch.DataLoader) -> None:
        self._changed_by_fetch(loader, set(), None)
        self.close_lazily_opened()

    def close_lazily_opened(self) -> None:
        """Puts them back to None, as a worker would find them in a fresh launch."""
        for each in self.opened_lazily:
            with contextlib.suppress(Exception):
                if isinstance(each.value, dict):
                    each.value.clear()
                elif isinstance(each.owner, (dict, list)):
                    keys = each.owner if isinstance(each.owner, dict) else range(len(each.owner))
                    each.owner[next(key for key in keys if each.owner[key] is each.value)] = None
                elif each.path in self._first:
                    setattr(each.owner, each.name, None)
                else:
                    delattr(each.owner, each.name)


def _holder(reached: Graph, handle: Value, first: dict[str, object]) -> Value:
    """The outermost value on its path that was not there at first, or the table that it was put into."""
    around = (each for each in reached.values.values() if _is_within(handle.path, each.path))
    is_table = isinstance(handle.owner, dict) and handle.path not in first and handle.path.endswith("]")
    return next(each for each in around if first.get(each.path) is None or (is_table and each.value is handle.owner))


def _is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith((f"{outer}.", f"{outer}["))


def _is_beside(path: str, others: set[str]) -> bool:
    return any(_is_within(path, other) or _is_within(other, path) for other in others)


def _suspects(reached: Graph, uses: Uses, changed: set[str]) -> list[Value]:
    """What a fetch was seen to change, what its source adds to, and its iterators, whose position does not show."""
    accumulated = uses.accumulated()
    handles = [each.path for each in reached.values.values() if graph.is_handle(each.value)]

    def is_suspect(each: Value) -> bool:
        value = each.value
        if generators.kind_of(value) or any(_is_within(handle, each.path) for handle in handles):
            return False
        if hasattr(type(value), "is_shared") and value.device.type == "cpu" and value.is_shared():
            return False
        is_named = each.is_own and each.name in reached.names and not each.path.endswith("]")
        return each.path in changed or (is_named and (each.name in accumulated or hasattr(type(value), "__next__")))

    return [each for each in reached.values.values() if is_suspect(each)]


def _hazard(
    found: Value, has_changed: bool, accumulates: bool, uses: Uses, tried: refetch.Refetch | None
) -> messages.Hazard | None:
    """None for what a worker may as well keep for itself, such as a buffer or a memo that saves little."""
    value, is_own = found.value, found.is_own
    is_memo = hasattr(type(value), "cache_info")
    if tried and not tried.repeats and (is_own or not hasattr(type(value), "__len__")):
        return "fetch_state"
    can_grow = hasattr(type(value), "__len__") and not isinstance(value, (str, bytes)) and (accumulates or not is_own)
    if tried and tried.is_faster and (can_grow or (is_memo and value.cache_info().maxsize not in range(1024))):
        return "fetch_cache"
    if not is_own or is_memo or (not has_changed and not accumulates):
        return None if tried or not (is_own and hasattr(type(value), "__next__")) else "fetch_state"
    is_kept = accumulates and not uses.is_looked_up(found.name)
    return "fetch_state" if is_kept or uses.is_read_elsewhere(found.name) else None


def _trained(reached: Graph, uses: Uses, changed: set[str]) -> Iterator[Shared]:
    """A model that the dataset asks, as for pseudo-labels, while the loop trains it."""
    weights = [
        path for path in changed if type(getattr(reached.values.get(path), "value", None)).__name__ == "Parameter"
    ]
    for each in (each for each in reached.values.values() if each.is_own and each.name in reached.names):
        if any(_is_within(path, each.path) for path in weights):
            yield Shared("step_state", each, uses.mention(each.name))


def changed_by_loop(loader: pytorch.DataLoader, stack: list[FrameType]) -> list[Shared]:
    reached = graph_of(loader)
    return _first_of_each(list(_changed_by_loop(reached, Uses(reached), stack)))


def _changed_by_loop(reached: Graph, uses: Uses, stack: list[FrameType]) -> Iterator[Shared]:
    for use, is_within_epoch in uses.changed_by_loop(stack):
        value = next((each for each in reached.values.values() if each.name == use.name), None)
        is_shared = value and hasattr(type(value.value), "is_shared") and value.value.is_shared()
        if value and not is_shared:
            yield Shared("step_state" if is_within_epoch else "epoch_state", value, use)


def _first_of_each(found: list[Shared]) -> list[Shared]:
    """One for a table and all its items."""
    kept: list[Shared] = []
    for each in found:
        kinds = (each.hazard, "step_state") if each.hazard == "epoch_state" else (each.hazard,)
        alike = [other for other in kept if other.hazard in kinds]
        is_cured = each.hazard in ("own_generator", "open_file", "open_hdf5_handle")
        if not any(_is_within(each.value.path, other.value.path) for other in alike) and (
            is_cured or len(alike) < _MOST_NAMED
        ):
            kept.append(each)
    return kept
