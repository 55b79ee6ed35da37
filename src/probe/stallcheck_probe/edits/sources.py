"""Python files and notebook cells as syntax trees, and the smallest edits to them."""

from __future__ import annotations

import ast
import functools
import io
import itertools
import linecache
import os
import re
import sys
import tokenize
from collections.abc import Iterator
from typing import Any

from .. import origins
from . import notebook_file, sites
from .edit import Replacement

# Blanked to the same length, so that a cell parses and each column stays.
_MAGIC = re.compile(r"^([ \t]*(?:\w+ *= *)?)[%!].", re.MULTILINE)


@functools.cache
def content(file: str) -> bytes:
    with open(file, "rb") as opened:
        return opened.read()


class Source:
    def __init__(self, name: str) -> None:
        self.name, self.is_cell = name, name.startswith("<cell")
        self.is_own = origins.is_own(name)
        if self.is_cell:
            self.file, self._encoding = sites.notebook, "utf-8"
            self.text = "".join(linecache.getlines(name))
        else:
            self.file = os.path.realpath(name)
            self._encoding = tokenize.detect_encoding(io.BytesIO(content(self.file)).readline)[0]
            self.text = content(self.file).decode(self._encoding)
        self._starts = [0, *(found.end() for found in re.finditer(r"\r\n|\r|\n", self.text)), len(self.text)]
        self.tree = self.parse(self.text)
        self.nodes = list(ast.walk(self.tree))
        self._parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def parse(self, text: str) -> ast.Module:
        return ast.parse(_MAGIC.sub(r"\g<1>0#", text) if self.is_cell else text)

    def outwards(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(each for each in (node, *self.outwards(node)) if isinstance(each, ast.stmt))

    def outermost(self, node: ast.AST) -> ast.stmt:
        return [each for each in (node, *self.outwards(node)) if isinstance(each, ast.stmt)][-1]

    def indentation_step(self) -> str:
        return "\t" if "\n\t" in self.text else "    "

    def calls_at(self, line: int) -> list[ast.Call]:
        """The outermost first."""
        calls = (node for node in self.nodes if isinstance(node, ast.Call))
        return [call for call in calls if call.lineno <= line <= (call.end_lineno or 0)]

    def call_of(self, caller: sites.Caller) -> ast.Call | None:
        calls, end = self.calls_at(caller.line), caller.end_of_call()
        exact = (call for call in calls if (call.end_lineno, call.end_col_offset) == end)
        return next(exact, None) or next((call for call in calls if last_name(call.func) == caller.callee), None)

    def span(self, node: Any) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)

    def text_of(self, node: ast.AST) -> str:
        return self.text[slice(*self.span(node))]

    def _offset(self, line: int, column: int) -> int:
        """The tree counts columns in bytes of UTF-8."""
        start = self._starts[line - 1]
        return start + len(self.text[start : self._starts[line]].encode()[:column].decode())

    def indentation(self, node: Any) -> str | None:
        """None unless the node starts its line."""
        before = self.text[self._starts[node.lineno - 1] : self.span(node)[0]]
        return None if before.strip() else before

    def start_of_line(self, line: int) -> int:
        return self._starts[line - 1]

    def replacement(self, start: int, end: int, text: str) -> Replacement:
        if self.is_cell:
            return notebook_file.replacement(self.file, content(self.file), self.name, start, end, text)
        ending = re.search(r"\r\n|\r|\n", self.text[start:] + self.text)
        new = text.replace("\n", ending[0] if ending else "\n").encode(self._encoding.removesuffix("-sig"))
        first, last = (len(self.text[:offset].encode(self._encoding)) for offset in (start, end))
        return Replacement(self.file, first, last, tuple(new))

    def replace(self, node: ast.AST, text: str) -> Replacement:
        return self.replacement(*self.span(node), text)

    def add_keyword(self, call: ast.Call, keyword: str) -> list[Replacement]:
        """In the call's own layout: on a line of its own where each argument has one."""
        given: list[ast.AST] = [*call.args, *call.keywords]
        closing = self.span(call)[1] - 1
        last = max(given, key=self.span, default=None)
        if last is None:
            return [self.replacement(closing, closing, keyword)]
        start, end = self.span(last)
        if end > closing:  # A generator, whose brackets are the call's.
            return [self.replacement(start, start, "("), self.replacement(end, end, f", {keyword})")]
        brackets = re.match(r"(?:\s*\))*", self.text[end:closing])
        end += brackets.end() if brackets else 0
        indentation = self.indentation(last)
        rest_of_line = re.match(r"[ \t]*,[ \t]*(?:#[^\r\n]*)?(?:\r\n|\r|\n)", self.text[end:closing])
        if indentation is not None and rest_of_line:
            end += rest_of_line.end()
            return [self.replacement(end, end, f"{indentation}{keyword},\n")]
        return [self.replacement(end, end, f", {keyword}" if indentation is None else f",\n{indentation}{keyword}")]

    def insert_before(self, statement: ast.stmt, lines: list[str]) -> list[Replacement]:
        """Above its comment. Empty where the statement shares its line, or is an `elif`."""
        indentation = self.indentation(statement)
        line = min([statement.lineno, *(each.lineno for each in getattr(statement, "decorator_list", ()))])
        if indentation is None or self.text_of(statement).startswith("elif"):
            return []
        while line > 3 and self.text.startswith(f"{indentation}#", self.start_of_line(line - 1)):
            line -= 1
        start = self.start_of_line(line)
        return [self.replacement(start, start, "".join(f"{indentation * bool(each)}{each}\n" for each in lines))]

    def insert_after(self, statement: ast.stmt, lines: list[str]) -> list[Replacement]:
        """Empty where the statement shares its line with another."""
        indentation, start = self.indentation(statement), self.start_of_line((statement.end_lineno or 0) + 1)
        rest = self.text[self.span(statement)[1] : start]
        if indentation is None or rest.partition("#")[0].strip():
            return []
        text = "".join(f"{indentation}{each}\n" for each in lines)
        return [self.replacement(start, start, text if rest.endswith(("\n", "\r")) else f"\n{text}")]

    def unused_name(self, name: str) -> str:
        while any(re.search(rf"(?<![\w.]){name}\b", source.text) for source in (self, *own())):
            name += "_"
        return name

    def import_torch(self, namespace: dict[str, Any]) -> list[Replacement]:
        """Nothing where the name is there already."""
        return [] if "torch" in namespace else self.add_import("import torch")

    def add_import(self, *lines: str) -> list[Replacement]:
        """After the imports at the top."""
        body = self.tree.body[bool(ast.get_docstring(self.tree)) :]
        imports = list(itertools.takewhile(lambda each: isinstance(each, (ast.Import, ast.ImportFrom)), body))
        return self.insert_after(imports[-1], [*lines]) if imports else self.insert_before(body[0], [*lines])


@functools.cache
def of(name: str) -> Source | None:
    try:
        return Source(name)
    except (OSError, SyntaxError, ValueError):
        return None


@functools.cache
def own() -> dict[Source, dict[str, Any]]:
    """The user's code that has run, each with its global names where they are known."""
    names: dict[str, dict[str, Any]] = {file: {} for file in sites.files_read if file.endswith(".py")}
    for module in list(sys.modules.values()):
        namespace = object.__getattribute__(module, "__dict__") if isinstance(module, type(sys)) else {}
        if isinstance(file := namespace.get("__file__"), str) and file.endswith(".py") and os.path.isabs(file):
            names[file] = namespace
    names.update({name: vars(sys.modules["__main__"]) for name in linecache.cache if name.startswith("<cell")})
    found = ((of(name), namespace) for name, namespace in names.items() if origins.is_own(name))
    return {source: namespace for source, namespace in found if source}


def last_name(node: ast.AST | None) -> str | None:
    """`b` for `b`, `a.b` and `a["b"]`."""
    if isinstance(node, ast.Subscript):
        return text_in(node.slice)
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def look_up(node: ast.AST, names: dict[str, Any]) -> Any:
    """The value of `a` or `a.b.c`, or None."""
    if isinstance(node, ast.Attribute):
        return getattr(look_up(node.value, names), node.attr, None)
    return names.get(node.id) if isinstance(node, ast.Name) else None


def text_in(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
