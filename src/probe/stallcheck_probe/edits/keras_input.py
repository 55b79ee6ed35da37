"""The edits that give a `PyDataset` its workers, and a tf.data pipeline its parallel maps and its prefetch."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..state.graph import Graph
from ..step import call_path
from . import flags, prefetching, sources, supplying
from .edit import Declined, Edit, Replacement
from .sources import Source, last_name


def frame_of_fit() -> FrameType | None:
    return next((frame for frame in call_path.inwards(sys._getframe()) if "epoch_iterator" in frame.f_locals), None)


def edits(wanted: dict[str, Any]) -> Iterator[Edit]:
    stack, frame_at_fit = call_path.inwards(sys._getframe()), frame_of_fit()
    at = stack.index(frame_at_fit) if frame_at_fit else 0
    own = [frame for frame in stack[:at] if (found := sources.of(frame.f_code.co_filename)) and found.is_own]
    source = sources.of(own[-1].f_code.co_filename) if own else None
    calls = source.calls_at(own[-1].f_lineno) if source and supplying.is_of_project(source) else []
    fit = next((call for call in calls if last_name(call.func) == "fit"), None)
    given = fit and next(iter([*fit.args, *(each.value for each in fit.keywords if each.arg == "x")]), None)
    if not (source and fit and given):
        return
    if "maps" in wanted:
        yield from _of_pipeline(source, given, wanted)
        return
    data = stack[at].f_locals["x"]
    prefetching.examine(functools.partial(data.__getitem__, 0), stack)
    if any("seed" in name for name in Graph(dataset=data).names) and not wanted["in_processes"]:
        raise Declined("it sets a seed, which threads would share")
    yield from () if wanted["in_processes"] else flags.edits("workers", wanted["workers"])
    name = source.text_of(given)
    lines = [f"{name}.workers = {wanted['workers']}", *[f"{name}.use_multiprocessing = True"] * wanted["in_processes"]]
    if last_name(given) and (made := source.insert_before(source.statement_of(fit), lines)):
        yield Edit("source", replacements=made)


def _of_pipeline(source: Source, given: ast.expr, wanted: dict[str, Any]) -> Iterator[Edit]:
    made: list[Replacement] = []
    for other, namespace in sources.own().items():
        for call in (node for node in other.nodes if isinstance(node, ast.Call) and len(node.args) == 1):
            is_serial = last_name(call.func) == "map" and all(each.arg == "name" for each in call.keywords)
            if is_serial and supplying.is_of_project(other) and _maps_one_of(call.args[0], other, wanted["maps"]):
                made += other.add_keyword(call, f"num_parallel_calls={wanted['calls'] or _autotune(namespace)}")
    if made and not wanted["prefetches"] and isinstance(given, (ast.Name, ast.Attribute, ast.Call)):
        end = source.span(given)[1]
        made.append(source.replacement(end, end, f".prefetch({_autotune(sources.own().get(source, {}))})"))
    yield from [Edit("source", replacements=made)] * bool(made)


def _maps_one_of(function: ast.expr, source: Source, places: list[dict[str, Any]]) -> bool:
    if isinstance(function, ast.Lambda):
        return any((place["file"], place["line"]) == (source.name, function.lineno) for place in places)
    return any(place["function"].rpartition(".")[2] == last_name(function) for place in places)


def _autotune(namespace: dict[str, Any]) -> str:
    """Its value, where the module has no name for TensorFlow."""
    tensorflow = sys.modules["tensorflow"]
    return next((f"{name}.data.AUTOTUNE" for name, value in namespace.items() if value is tensorflow), "-1")
