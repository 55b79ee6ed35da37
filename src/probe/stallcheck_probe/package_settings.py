"""Reads from a package's source which of its settings governs what it does, since users cannot edit its code."""

from __future__ import annotations

import ast
import contextlib
import functools
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from . import frames, messages, origins
from .step import syntax

# What packages call the object that holds their settings.
_HOLDERS = {"args", "arguments", "cfg", "config", "flags", "hparams", "hyp", "opt", "options", "opts", "settings"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@functools.cache
def _functions_in(file: str) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    """Those at its top, and the methods of its classes."""
    nodes = getattr(syntax.tree(file), "body", [])
    members = (member for node in nodes for member in (node.body if isinstance(node, ast.ClassDef) else [node]))
    return [member for member in members if isinstance(member, _FUNCTIONS)]


def _holds(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= node.end_lineno)


def _nodes_of_function_at(file: str, line: int) -> Iterator[ast.AST]:
    around = [function for function in _functions_in(file) if _holds(function, line)]
    return ast.walk(around[-1]) if around else iter(())


def _setting(node: ast.AST) -> str | None:
    """`val` for `self.args.val`."""
    if not isinstance(node, ast.Attribute):
        return None
    holder = getattr(node.value, "attr", None) or getattr(node.value, "id", "")
    return node.attr if str(holder).lower() in _HOLDERS else None


def _switches(test: ast.expr) -> Iterator[str]:
    if isinstance(test, ast.BoolOp):
        yield from (name for value in test.values for name in _switches(value))
    elif name := _setting(test):
        yield name


@functools.cache
def switch_for(file: str, line: int) -> str | None:
    """The setting that has to be on for this line of a package to run."""
    if not origins.package_of(file):
        return None
    branches = [node for node in _nodes_of_function_at(file, line) if isinstance(node, ast.If)]
    taken = [node for node in branches if node.lineno <= line <= (node.body[-1].end_lineno or 0)]
    return next((name for branch in reversed(taken) for name in _switches(branch.test)), None)


def _counts_workers(name: str | None) -> bool:
    return bool(name and name.lower().endswith(("workers", "workers_per_gpu")) and "persistent" not in name.lower())


class Call(NamedTuple):
    """What is kept of a package's frame. A strong hold on its `self` could keep a whole model alive."""

    place: messages.Place
    owner: weakref.ref[Any] | None


def package_calls(stack: list[FrameType]) -> list[Call]:
    """From where a loader is made outwards, up to the user's code. It reads no source, since the loop may be timed."""
    calls = []
    for frame in stack:
        file, owner = frame.f_code.co_filename, None
        if origins.is_own(file):
            break
        if origins.package_of(file) not in (None, "torch"):
            with contextlib.suppress(TypeError):
                owner = weakref.ref(frames.self_of(frame))
            calls.append(Call(frames.place(frame), owner))
    return calls


def workers_setting(calls: list[Call]) -> messages.Setting | None:
    """For a loader that a package makes."""
    for place, _ in calls:
        names = map(_setting, _nodes_of_function_at(place["file"], place["line"]))
        if name := next(filter(_counts_workers, names), None):
            overrides = (found for call in calls if (found := _override(call, name)))
            return {
                "package": origins.package_of(place["file"]) or "",
                "name": name,
                "overridden_at": next(overrides, None),
            }
    return None


def _override(call: Call, name: str) -> messages.Place | None:
    """Where this call's class gives the setting a fixed value, under a condition that holds now."""
    file, owner = call.place["file"], call.owner() if call.owner else None
    methods = {method for kind in type(owner).__mro__ for method in vars(kind)}
    for function in (function for function in _functions_in(file) if function.name in methods):
        for branch in (node for node in ast.walk(function) if isinstance(node, ast.If)):
            fixed = (node for node in branch.body if isinstance(node, ast.Assign))
            fixed = (node for node in fixed if isinstance(node.value, ast.Constant))
            line = next((node.lineno for node in fixed if _setting(node.targets[0]) == name), None)
            if line and _is_true(branch.test, owner):
                return frames.at(file, line, f"{type(owner).__name__}.{function.name}")
    return None


def _is_true(test: ast.expr, owner: object) -> bool:
    """It looks attributes of `self` up, but calls nothing."""
    if not any(isinstance(node, ast.Call) for node in ast.walk(test)):
        with contextlib.suppress(Exception):
            return bool(eval(compile(ast.Expression(test), "<condition>", "eval"), {"self": owner}))
    return False
