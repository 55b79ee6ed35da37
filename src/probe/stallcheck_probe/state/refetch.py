"""Fetches a few samples twice, to see what a fetch changes and whether that matters."""

from __future__ import annotations

import contextlib
import sys
from time import perf_counter
from typing import Callable, NamedTuple

from .. import guard, pytorch
from . import generators, sketch
from .graph import Graph

_SAMPLES = 3
# A second fetch that takes under this share of the first, and saves these seconds, has met a cache.
_CACHED = (0.5, 2e-4)


class Refetch(NamedTuple):
    #: The paths that the first fetch changed, and those that later ones did.
    changed_at_first: set[str]
    changed: set[str]
    repeats: bool
    is_faster: bool
    reads_other_files: bool


class _Fetch(NamedTuple):
    values: object
    seconds: float
    files: list[str]


def changes(before: dict[str, object], after: dict[str, object]) -> set[str]:
    return {path for path in after if after[path] != before.get(path)}


def run(loader: pytorch.DataLoader, look: Callable[[], Graph], met: set[int]) -> Refetch | None:
    """None where the dataset cannot be indexed from here. `met` has indices that were fetched before."""
    with contextlib.suppress(Exception):  # The dataset is the user's, and may need a worker or other keys.
        length = len(loader.dataset)
        spread = dict.fromkeys((length * 5 // 8 + step * 7919) % length for step in range(64))
        warm_up, *indices = sorted(spread, key=met.__contains__)[: 1 + _SAMPLES]
        start = look().fingerprints()
        _fetch(loader, look(), warm_up)
        warm = look().fingerprints()
        first = [_fetch(loader, look(), index) for index in indices]
        changed = changes(warm, look().fingerprints())
        second = [_fetch(loader, look(), index) for index in indices]
        # The quickest of each, since a busy machine can hold up any one fetch.
        took, again = (min(each.seconds for each in fetches) for fetches in (first, second))
        return Refetch(
            changed_at_first=changes(start, warm),
            changed=changed,
            repeats=[each.values for each in first] == [each.values for each in second],
            is_faster=again < _CACHED[0] * took and took - again > _CACHED[1],
            reads_other_files=all(set(later.files) - set(one.files) for one, later in zip(first, second)),
        )
    return None


def _fetch(loader: pytorch.DataLoader, graph: Graph, index: int) -> _Fetch:
    drawing = generators.of_process() + [generators.of(each.value, each.path) for each in graph.generators()]
    files: list[str] = []
    on_read, guard.on_read = guard.on_read, files.append
    try:
        with generators.kept(drawing):
            generators.seed_all(drawing, index)
            began = perf_counter()
            sample = loader.dataset[index]
            if loader._auto_collation and sys.modules["torch.utils.data"].default_collate is not loader.collate_fn:
                sample = loader.collate_fn([sample])
            seconds = perf_counter() - began
    finally:
        guard.on_read = on_read
    return _Fetch(sketch.fields(sample), seconds, files)
