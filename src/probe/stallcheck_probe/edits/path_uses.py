"""Finds the files that a fetch hands to native code, which opens them unseen by Python."""

from __future__ import annotations

import ast
import builtins
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from .. import frames
from .fetch_trace import FetchTrace, Function

_SPY = "__stallcheck_note_path__"
_ASKING = ("exists", "isfile", "is_file")


class PathUse(NamedTuple):
    path: str
    #: The user's lines that were running.
    lines: set[tuple[str, int]]
    #: The argument that gave it, in its file. None where Python opened it.
    argument: tuple[str, ast.expr] | None


@contextlib.contextmanager
def replaced(trace: FetchTrace, function: Function, tree: ast.Module) -> Iterator[None]:
    """Meanwhile the function runs as this tree of its file has it."""
    original, live = function.code, trace.reached.functions[function.code]
    pending, found = [compile(tree, original.co_filename, "exec", dont_inherit=True)], []
    while pending:
        code = pending.pop()
        found += [code] * (code.co_name == original.co_name)
        pending += [each for each in code.co_consts if isinstance(each, CodeType)]
    live.__code__ = min(found, key=lambda code: abs(code.co_firstlineno - original.co_firstlineno))
    try:
        yield
    finally:
        live.__code__ = original


def watch(trace: FetchTrace) -> list[PathUse]:
    uses: list[PathUse] = []
    arguments: list[tuple[str, ast.expr, bool]] = []
    is_on = True

    def note(value: object, number: int | None) -> object:
        path = os.fspath(value) if isinstance(value, (str, os.PathLike)) else None
        if isinstance(path, str) and (number is None or arguments[number][2] or os.path.isfile(path)):
            lines = {(each.f_code.co_filename, each.f_lineno) for each in frames.outwards(sys._getframe())}
            uses.append(PathUse(os.path.abspath(path), lines, None if number is None else arguments[number][:2]))
        return value

    def spying(function: Function) -> ast.Module:
        tree = function.source.parse(function.source.text)
        for old, call in list(zip(function.source.nodes, ast.walk(tree))):
            if isinstance(call, ast.Call) and isinstance(old, ast.Call):
                asks = getattr(call.func, "attr", "") in _ASKING
                holders: Iterable[Any] = (
                    [(call.func, old.func)] if asks and not call.args else zip(call.keywords, old.keywords)
                )
                for at, given in enumerate(old.args):
                    if not isinstance(given, ast.Starred):
                        call.args[at] = spied(call.args[at], function, given, asks)
                for holder, was in holders:
                    holder.value = spied(holder.value, function, was.value, asks)
        return ast.fix_missing_locations(tree)

    def spied(node: ast.expr, function: Function, original: ast.expr, asks: bool) -> ast.expr:
        arguments.append((function.code.co_filename, original, asks))
        call = ast.Call(ast.Name(_SPY, ast.Load()), [node, ast.Constant(len(arguments) - 1)], [])
        return ast.copy_location(call, node)

    sys.addaudithook(lambda event, given: is_on and event == "open" and note(given[0], None))
    setattr(builtins, _SPY, note)
    try:
        with contextlib.ExitStack() as stack:
            for function in trace.own_functions():
                if function.code in trace.reached.functions:
                    stack.enter_context(replaced(trace, function, spying(function)))
            trace.fetch(0)
    finally:
        is_on = False
    return uses


def unseen_in(uses: list[PathUse], file: str, lines: range) -> list[tuple[str, ast.expr]]:
    """For each file that these lines use and Python does not open, the last argument that names it."""
    within = [use for use in uses if any(name == file and line in lines for name, line in use.lines)]
    opened = {use.path for use in within if not use.argument}
    last = {use.path: use.argument for use in within if use.argument and use.path not in opened}
    return list(dict.fromkeys(last.values()))
