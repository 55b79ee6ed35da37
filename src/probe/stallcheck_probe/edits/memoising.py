"""Finds a costly call in a fetch that always gives the same small result, such as a vocabulary's size."""

from __future__ import annotations

import ast
import builtins
import contextlib
import re
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from .. import guard
from ..state import watch
from . import fetch_trace, sources, supplying, variables
from .edit import Edit, Saving
from .fetch_trace import FetchTrace, Function

# Of a batch's time.
_WORTHWHILE = 0.15
_CHANGING = re.compile(r"add|append|clear|extend|insert|load|pop|remove|resize|set|train|update")
_DEFINITION = [
    "@functools.lru_cache(maxsize=16)",
    "def {name}(function, *arguments):",
    '{step}"""For a call whose result stays the same throughout the training."""',
    "{step}return function(*arguments)",
    "",
    "",
]


def edits(loader: Any) -> Iterator[Edit]:
    trace = fetch_trace.of(loader)
    for function in trace.own_functions() if trace else ():
        source = function.source
        for call in (node for node in ast.walk(function.node) if isinstance(node, ast.Call)):
            share = _share_saved(trace, function, call) if trace and supplying.is_of_project(source) else 0.0
            if share > _WORTHWHILE:
                name, step = source.unused_name("computed_once"), source.indentation_step()
                lines = [line.format(name=name, step=step) for line in _DEFINITION]
                made = [source.replace(call, f"{name}({', '.join(map(source.text_of, [call.func, *call.args]))})")]
                made += [] if "functools" in function.names else source.add_import("import functools")
                made += source.insert_before(source.outermost(call), lines)
                yield Edit("source", replacements=made, saving=Saving(share, function.place(call)))
                return


def _share_saved(trace: FetchTrace, function: Function, call: ast.Call) -> float:
    for_a_batch = (lambda seconds: seconds) if function.is_in_collate else trace.for_a_batch
    parts, names = [call.func, *call.args], {**vars(builtins), **function.names}
    passing = (variables.stored(function.node) | set(variables.parameters(function.node))) - {"self"}
    called, *given = (sources.look_up(part, names) for part in parts)
    seconds = sum(line.seconds for line in function.lines_of(call))
    is_lasting = not call.keywords and not passing & set(variables.loaded(call))
    if not is_lasting or any(each is None for each in (called, *given)):
        return 0.0
    if for_a_batch(seconds) < _WORTHWHILE * trace.batch_seconds or _may_change(parts):
        return 0.0
    files: list[str] = []
    on_read, guard.on_read = guard.on_read, files.append
    with contextlib.suppress(Exception), trace.seeded(0):  # The call is the user's.
        hash((called, *given))
        before, began = (trace.random_state(), watch.graph_of(trace.loader).fingerprints()), perf_counter()
        first, second = called(*given), called(*given)
        seconds = min(seconds, (perf_counter() - began) / 2 * function.calls)
        is_pure = not files and before == (trace.random_state(), watch.graph_of(trace.loader).fingerprints())
        if is_pure and type(first) in (int, float, bool, str) and first == second:
            guard.on_read = on_read
            return min(for_a_batch(seconds) / trace.batch_seconds, 1.0)
    guard.on_read = on_read
    return 0.0


def _may_change(parts: list[ast.expr]) -> bool:
    """Whether a loop or a callback of the user's changes something of the same name, as by adding tokens."""
    names = {sources.last_name(node) for part in parts for node in ast.walk(part)} - {"self", None}
    for source in sources.own():
        for node in (node for node in source.nodes if isinstance(node, (ast.Attribute, ast.Subscript))):
            changes = not isinstance(node.ctx, ast.Load) or _CHANGING.match(getattr(node, "attr", ""))
            if changes and sources.last_name(node.value) in names:
                around = list(source.outwards(node))
                is_setting_up = all(getattr(each, "name", "main") in ("main", "__init__") for each in around[:-1])
                if not is_setting_up or any(isinstance(each, (ast.For, ast.While)) for each in around):
                    return True
    return False
