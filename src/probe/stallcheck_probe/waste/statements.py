"""Reads what one of the user's statements takes and what it assigns, from a running frame."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

#: A variable and the attributes after it, as in `self.table.rows`.
Chain = tuple[str, ...]
# Where a module keeps its attributes.
_MODULE_FIELDS = ("_modules", "_parameters", "_buffers")


class Statement(NamedTuple):
    lines: range
    reads: list[Chain]
    #: Empty for a `return`.
    assigns: list[Chain]


def at(file: str, line: int) -> Statement | None:
    """None unless the line belongs to a `return`, or to an assignment whose targets are all plain names."""
    for node in _statements(file):
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        if line in lines and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
            leaves = [leaf for target in targets if target for leaf in getattr(target, "elts", [target])]
            assigns = [chain for leaf in leaves if (chain := _chain(leaf))]
            return Statement(lines, list(_reads(node.value)), assigns) if len(assigns) == len(leaves) else None
    return None


def values(frame: FrameType, chains: list[Chain]) -> list[object]:
    """A chain stops at a method or a property, so that nothing is called."""
    found = []
    for name, *attributes in chains:
        value = frame.f_locals.get(name, frame.f_globals.get(name))
        for attribute in attributes:
            own = {} if isinstance(value, type) else _own_attributes(value)
            tables = (own, *(own.get(field) or {} for field in _MODULE_FIELDS))
            table = next((each for each in tables if attribute in each), None)
            if table is None:
                break
            value = table[attribute]
        found.append(value)
    return found


def _own_attributes(value: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


@functools.cache
def _statements(file: str) -> list[ast.Assign | ast.AnnAssign | ast.Return]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, (ast.Assign, ast.AnnAssign, ast.Return))]


def _chain(node: ast.AST) -> Chain | None:
    if isinstance(node, ast.Attribute):
        owner = _chain(node.value)
        return owner and (*owner, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else None


def _reads(node: ast.AST) -> Iterator[Chain]:
    if chain := _chain(node):
        yield chain
    else:
        for child in ast.iter_child_nodes(node):
            yield from _reads(child)
