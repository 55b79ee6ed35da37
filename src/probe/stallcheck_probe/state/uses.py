"""Reads from the user's source who changes the names that a fetch uses, and who else reads them.

A launch sees seconds of training, and this covers what happens later.
"""

from __future__ import annotations

import ast
import functools
import linecache
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .. import frames, messages, origins
from ..step import syntax
from .graph import Graph

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_ADDING = ("append", "appendleft", "extend", "add", "update", "insert", "setdefault", "write", "writerow")
_CHANGING = (*_ADDING, "pop", "popleft", "remove", "clear", "sort", "reverse", "copy_", "fill_", "fill")
# They set a dataset up or take it down, and report nothing of it.
_HOUSEKEEPING = re.compile("__(init|post_init|del|len|getstate|setstate|exit)__|close")
# Frameworks call these during training.
_HOOKS = r"on_\w*(?:epoch|validation|evaluate|batch|step)\w*|(?:before|after)_\w*(?:epoch|iter|batch)|training_step"
_CALL_DEPTH = 4
# Their `.data` is a tensor's, as in an update by hand or an EMA, and not the dataset's.
_WEIGHTS = re.compile(r"\w*(?:param|weight|bias|grad)\w*|(?:\w+_)?p(?:_\w+|\d)?")


class Use(NamedTuple):
    name: str
    file: str
    line: int
    function: str

    def place(self) -> messages.Place:
        return frames.at(self.file, self.line, self.function)


def own_files() -> list[str]:
    modules = (each for each in list(sys.modules.values()) if isinstance(each, type(sys)))
    files = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
    files += [name for name in list(linecache.cache) if name.startswith("<cell")]
    return [file for file in dict.fromkeys(files) if isinstance(file, str) and _is_own_source(file)]


def _is_own_source(file: str) -> bool:
    return file.endswith((".py", ">")) and origins.is_own(file)


@functools.cache
def text_of(file: str) -> str:
    return "".join(linecache.getlines(file))


def nodes_in(pattern: str) -> Iterator[tuple[str, ast.AST]]:
    """Of the user's files that hold this pattern. Parsing all of a large project would take seconds."""
    for file in own_files():
        if re.search(pattern, text_of(file)) and (tree := syntax.tree(file)):
            yield from ((file, node) for node in ast.walk(tree))


def name_of(node: ast.AST) -> str | None:
    """`b` for `b`, `a.b` and `a.b[i]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _definition(code: CodeType) -> ast.AST | None:
    def starts_there(node: Any) -> bool:
        return code.co_firstlineno in (node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ())))

    tree = syntax.tree(code.co_filename)
    return tree and next((node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS) and starts_there(node)), None)


def _local_names(function: ast.AST) -> set[str]:
    nodes = list(ast.walk(function))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    declared = (name for node in nodes if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names)
    return (bound | {node.arg for node in nodes if isinstance(node, ast.arg)}) - set(declared)


def _receiver(code: CodeType, definition: ast.AST) -> str | None:
    """What a method calls its `self`."""
    classes = (node for node in ast.walk(syntax.tree(code.co_filename) or definition) if isinstance(node, ast.ClassDef))
    return code.co_varnames[0] if code.co_argcount and any(definition in each.body for each in classes) else None


def _root(node: ast.AST) -> str | None:
    while isinstance(node, (ast.Subscript, ast.Attribute)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _added_to(node: ast.AST) -> ast.AST | None:
    """What a statement or call accumulates in: a count, a list, a table."""
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _ADDING:
        return node.func.value
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        fills_buffer = any(isinstance(each, ast.Slice) for each in ast.walk(node.slice))
        return None if fills_buffer else node
    return None


def _changed_by(node: ast.AST) -> ast.AST | None:
    if isinstance(node, ast.Call):
        if name_of(node.func) == "setattr" and node.args[1:] and isinstance(node.args[1], ast.Constant):
            return ast.Attribute(node.args[0], str(node.args[1].value))
        if name_of(node.func) == "shuffle" and node.args:
            return node.args[0]
        return node.func.value if isinstance(node.func, ast.Attribute) and node.func.attr in _CHANGING else None
    return node if isinstance(getattr(node, "ctx", None), ast.Store) else None


class Uses:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        found = ((code, _definition(code)) for code in graph.functions)
        self._fetch = [(code, definition) for code, definition in found if definition]
        self._locals: dict[CodeType, set[str]] = {}
        self._in_fetch = {node for _, definition in self._fetch for node in ast.walk(definition)}
        self._globals = {each.name for each in graph.values.values() if each.path == each.name and each.is_own}

    def _fetch_nodes(self) -> Iterator[tuple[CodeType, Any, set[str]]]:
        for code, definition in self._fetch:
            if code not in self._locals:
                self._locals[code] = _local_names(definition) - {"self", "cls", _receiver(code, definition)}
            local = self._locals[code]
            yield from ((code, node, local) for node in ast.walk(definition))

    def mention(self, name: str) -> Use | None:
        """The first line of a fetch that has this name."""
        named = ((code, node) for code, node, _ in self._fetch_nodes() if name_of(node) == name)
        found = [Use(name, code.co_filename, node.lineno, code.co_name) for code, node in named]
        return min(found, key=lambda use: use.line, default=None)

    def accumulated(self) -> dict[str, Use]:
        found: dict[str, Use] = {}
        for code, node, local in self._fetch_nodes():
            target = _added_to(node)
            if target and _root(target) not in local and (name := name_of(target)):
                found.setdefault(name, Use(name, code.co_filename, node.lineno, code.co_name))
        return found

    def is_looked_up(self, name: str) -> bool:
        """As a memo is: `key in self.known`, or `self.known.get(key)`."""
        for _, node, _ in self._fetch_nodes():
            is_test = isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn))
            table = node.comparators[0] if is_test else node.value if getattr(node, "attr", "") == "get" else None
            if table and name_of(table) == name:
                return True
        return False

    def is_read_elsewhere(self, name: str) -> bool:
        nodes = [node for _, node in nodes_in(rf"\b{re.escape(name)}\b")]
        own_classes = {each.__name__ for each in self._graph.classes}
        apart = set(self._in_fetch)
        for node in nodes:
            if isinstance(node, ast.FunctionDef) and _HOUSEKEEPING.fullmatch(node.name):
                apart.update(ast.walk(node))
            elif isinstance(node, ast.ClassDef) and node.name not in own_classes:
                apart.update(each for each in ast.walk(node) if _is_of_self(each))
        kinds = (ast.Attribute, ast.Name) if name in self._globals else (ast.Attribute,)
        reads = (node for node in nodes if isinstance(node, kinds) and isinstance(getattr(node, "ctx", None), ast.Load))
        return any(name_of(node) == name and node not in apart for node in reads)

    def changed_by_loop(self, stack: list[FrameType]) -> Iterator[tuple[Use, bool]]:
        """Each with whether that happens within an epoch. `stack` is that of a fetch, from the outside in."""
        around = ((frame, syntax.statements_at(frame)) for frame in stack if origins.is_own(frame.f_code.co_filename))
        loops = [(frame, node) for frame, nodes in around for node in nodes if isinstance(node, (ast.For, ast.While))]
        of_steps = [loop for frame, loop in loops if not frame.f_code.co_flags & frames.GENERATOR_FLAG]
        for frame, loop in reversed(loops):
            code = frame.f_code
            local = set(code.co_varnames) if code.co_name != "<module>" else set()
            nodes = [*ast.walk(loop.target), *_walk(loop.body)] if isinstance(loop, ast.For) else _walk(loop.body)
            for use in self._changes(code.co_filename, code.co_name, nodes, local, _CALL_DEPTH, set()):
                yield use, loop in of_steps[-1:]
        for file, hook in nodes_in(rf"def (?:{_HOOKS})\("):
            if isinstance(hook, ast.FunctionDef) and re.fullmatch(_HOOKS, hook.name):
                uses = self._changes(file, hook.name, self._body(file, hook), _local_names(hook), _CALL_DEPTH, set())
                yield from ((use, bool(re.search("batch|step|iter", hook.name))) for use in uses)

    def _body(self, file: str, function: ast.FunctionDef) -> list[ast.AST]:
        """Without the attributes of `self`, where that is nothing that a fetch reaches."""
        classes = (node for node in ast.walk(syntax.tree(file) or function) if isinstance(node, ast.ClassDef))
        owner = next((node.name for node in classes if function in node.body), None)
        nodes = _walk(function.body)
        if owner in {each.__name__ for each in self._graph.classes}:
            return nodes
        return [node for node in nodes if not _is_of_self(_changed_by(node))]

    def _changes(
        self, file: str, function: str, nodes: list[ast.AST], local: set[str], depth: int, seen: set[str]
    ) -> Iterator[Use]:
        called = set()
        for node in nodes:
            if isinstance(node, ast.Call) and (callee := name_of(node.func)):
                called.add(callee)
            if (target := _changed_by(node)) and (name := self._shared_name(target, local)):
                yield Use(name, file, getattr(node, "lineno", 0), function)
        called -= seen
        seen |= called
        for other, node in nodes_in(rf"def (?:{'|'.join(map(re.escape, called))})\(") if called and depth else ():
            if isinstance(node, ast.FunctionDef) and node.name in called and node.name != "__init__":
                yield from self._changes(other, node.name, self._body(other, node), _local_names(node), depth - 1, seen)

    def _shared_name(self, target: ast.AST, local: set[str]) -> str | None:
        key = target.slice if isinstance(target, ast.Subscript) else None
        if isinstance(key, ast.Constant) and f"{name_of(target)}[{key.value!r}]" in self._graph.values:
            return str(name_of(target)) if key.value in self._graph.names else None
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            return target.id if target.id in self._globals and target.id not in local else None
        if not isinstance(target, ast.Attribute) or target.attr not in self._attributes:
            return None
        return None if target.attr == "data" and _WEIGHTS.fullmatch(name_of(target.value) or "") else target.attr

    @functools.cached_property
    def _attributes(self) -> set[str]:
        """Those that a fetch may read. A library's code is not read, so all of its attributes count."""
        values = self._graph.values.values()
        return {
            each.name for each in values if "." in each.path and (each.name in self._graph.names or not each.is_own)
        }


def _walk(statements: Iterable[ast.AST]) -> list[ast.AST]:
    return [node for statement in statements for node in ast.walk(statement)]


def _is_of_self(node: ast.AST | None) -> bool:
    while isinstance(node, ast.Subscript):
        node = node.value
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"
