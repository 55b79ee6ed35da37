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
from ..state.graph import Graph
from . import fetch_trace, sources, supplying, variables
from .edit import Edit, Saving
from .fetch_trace import FetchTrace, Function

# Of a batch's time.
_WORTHWHILE = 0.15
_CHANGING = re.compile(r"add|append|clear|extend|insert|load|pop|remove|resize|set|train|update")
_SCOPES = (ast.FunctionDef, ast.ClassDef)
_DEFINITION = """\
{results} = {{}}


def {name}(function, *arguments):
    \"""For a call whose result stays the same throughout the training.\"""
    key = function, *map(id, arguments)
    if key not in {results}:
        {results}[key] = function(*arguments), arguments
    return {results}[key][0]


"""


def edits(loader: Any) -> Iterator[Edit]:
    trace = fetch_trace.of(loader)
    for function in trace.own_functions() if trace else ():
        source = function.source
        for call in (node for node in ast.walk(function.node) if isinstance(node, ast.Call)):
            share = _share_saved(trace, function, call) if trace and supplying.is_of_project(source) else 0.0
            if share > _WORTHWHILE:
                name, step = source.unused_name("computed_once"), source.indentation_step()
                lines = (
                    _DEFINITION.format(name=name, results=source.unused_name("computed"))
                    .replace("    ", step)
                    .splitlines()
                )
                made = [source.replace(call, f"{name}({', '.join(map(source.text_of, [call.func, *call.args]))})")]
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
    is_lasting &= all(sources.look_up(part, names) is value for part, value in zip(call.args, given))
    if not is_lasting or any(each is None for each in (called, *given)):
        return 0.0
    if for_a_batch(seconds) < _WORTHWHILE * trace.batch_seconds or _may_change(
        parts, Graph(called=called, given=given)
    ):
        return 0.0
    files: list[str] = []
    on_read, guard.on_read = guard.on_read, files.append
    with contextlib.suppress(Exception), trace.seeded(0):  # The call is the user's.
        hash(called)
        before, began = (trace.random_state(), watch.graph_of(trace.loader).fingerprints()), perf_counter()
        first, second = called(*given), called(*given)
        seconds = min(seconds, (perf_counter() - began) / 2 * function.calls)
        is_pure = not files and before == (trace.random_state(), watch.graph_of(trace.loader).fingerprints())
        if is_pure and type(first) in (int, float, bool, str) and first == second:
            guard.on_read = on_read
            return min(for_a_batch(seconds) / trace.batch_seconds, 1.0)
    guard.on_read = on_read
    return 0.0


def _may_change(parts: list[ast.expr], reached: Graph) -> bool:
    """Whether a loop or a callback of the user's changes anything by a name that the call reads."""
    reached.names |= {"__len__"}
    reached.follow_methods()
    names = {*map(sources.last_name, variables.walk(*parts)), *reached.names} - {"self", None}
    for source in sources.own():
        for node in source.nodes:
            changed: set[str | None] = set(node.names) if isinstance(node, ast.Global) else set()
            if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
                is_local = isinstance(node, ast.Name) and isinstance(source.outermost(node), _SCOPES)
                changed = set() if is_local else set(map(sources.last_name, (node, getattr(node, "value", None))))
            elif isinstance(node, ast.Attribute) and _CHANGING.match(node.attr):
                changed = {sources.last_name(node.value)}
            around = list(source.outwards(node)) if changed & names else []
            functions = (each.name for each in around if isinstance(each, ast.FunctionDef))
            if set(functions) - {"main", "__init__"} or any(isinstance(each, (ast.For, ast.While)) for each in around):
                return True
    return False
