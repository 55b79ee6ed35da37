"""Counts what grows from step to step: `Pile` in `src/recording/waste.rs`."""

from __future__ import annotations

import collections
import contextlib
import math
import sys
import types
from typing import Any

from .. import batches, frames, hooks, messages
from ..hooks import Around
from ..step import call_path, training
from ..step.modules import nodes_behind

_MAX_OBJECTS = 5000
_MAX_DEPTH = 3
_MAX_PILES = 32
_CONTAINERS = (list, dict, set, collections.deque)
_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_post_accumulate_grad_hooks")

Count = dict[tuple["messages.PileKind", str], int]


class Piles:
    def __init__(self) -> None:
        self._counts: list[tuple[int, Count]] = []
        self._nodes = 0

    def running(self) -> contextlib.ExitStack:
        return hooks.around(getattr(sys.modules.get("torch"), "autograd", None), "backward", self._backward)

    def count(self, step: int) -> None:
        owners = [*training.modules(), *training.parameters()]
        tables = (getattr(owner, name, None) or () for owner in owners for name in _HOOK_TABLES)
        count: Count = {("graph_nodes", ""): self._nodes, ("hooks", ""): sum(map(len, tables)), **_containers()}
        self._counts.append((step, count))
        self._nodes = 0

    def findings(self) -> list[messages.Pile]:
        found: list[messages.Pile] = []
        (began, first), (ended, last) = self._counts[0], self._counts[-1]
        for (kind, name), size in last.items():
            sizes = [count.get((kind, name), 0) for _, count in self._counts]
            if sizes[0] and all(earlier < later for earlier, later in zip(sizes, sizes[1:])):
                per_step = (size - first[kind, name]) / (ended - began)
                found.append({"kind": kind, "name": name, "size": size, "per_step": per_step})
        return found[:_MAX_PILES]

    def _backward(self, real: Around, tensors: object, *arguments: object, **keywords: object) -> Any:
        self._nodes = max(self._nodes, len(nodes_behind(batches.arrays_in(tensors))))
        return real(tensors, *arguments, **keywords)


def _containers() -> Count:
    """The sizes of those that the user's running functions can name."""
    own = [frame for frame in call_path.inwards(sys._getframe()) if frames.is_own_file(frame.f_code.co_filename)]
    names = {name: value for frame in own for name, value in {**frame.f_globals, **frame.f_locals}.items()}
    pending = collections.deque((name, value, 0) for name, value in names.items() if not name.startswith("__"))
    found: Count = {}
    seen: set[int] = set()
    while pending and len(seen) < _MAX_OBJECTS:
        name, value, depth = pending.popleft()
        if isinstance(value, (type, types.ModuleType, types.FunctionType)):
            continue
        with contextlib.suppress(Exception):  # An object may do anything when it is looked at.
            if batches.is_array(value):
                found["values", name] = math.prod(batches.shape_of(value))
            elif isinstance(value, _CONTAINERS):
                found["items", name] = len(value)
            if id(value) not in seen and depth < _MAX_DEPTH:
                seen.add(id(value))
                pending.extend((name + part, item, depth + 1) for part, item in _parts(value))
    return found


def _parts(value: object) -> list[tuple[str, object]]:
    if isinstance(value, dict):
        return [(f"[{key!r}]", item) for key, item in value.items() if isinstance(key, str)] if len(value) < 64 else []
    fields = getattr(value, "__dict__", {})
    fields = {**fields, **fields.get("_modules", {}), **fields.get("_buffers", {})}
    return [(f".{name}", item) for name, item in fields.items() if name not in ("_modules", "_buffers", "_parameters")]
