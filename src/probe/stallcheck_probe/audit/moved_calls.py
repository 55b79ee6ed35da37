"""Seeds each call of a hand-written loader by its arguments, so that it draws alike in the loop and in a worker."""

from __future__ import annotations

import ast
import builtins
import functools
import json
import os
from typing import Any, Callable

from ..process import process
from ..state import sketch
from .seeds import Stream

_NAME = "__stallcheck_seeded__"


def install(place: dict[str, Any], prepare_tree: Callable[[ast.AST, str], None]) -> Callable[[ast.AST, str], None]:
    """Gives `prepare_tree` with one more step."""
    setattr(builtins, _NAME, _decorate)

    def prepare(tree: ast.AST, file: str) -> None:
        prepare_tree(tree, file)
        for node in ast.walk(tree) if file == place["file"] else ():
            if isinstance(node, ast.FunctionDef) and node.name == place["function"].rpartition(".")[2]:
                node.decorator_list.append(ast.copy_location(ast.Name(_NAME, ast.Load()), node))

    return prepare


def _decorate(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        is_method = function.__code__.co_varnames[:1] == ("self",)
        return seeded(lambda: function(*arguments, **keywords), sketch.fields([arguments[is_method:], keywords]))

    return call


def seeded(make: Callable[[], Any], key: object) -> Any:
    stream = Stream([], "call", key)
    with stream.drawing():
        batch = make()
    with open(_file(), "a") as file:
        file.write(json.dumps(stream.tickets(set())) + "\n")
    return batch


def _file() -> str:
    return os.path.join(process.folder, "tickets-of-calls")


def tickets() -> list[dict[str, int]]:
    """Of every call so far, in any process."""
    if not os.path.exists(_file()):
        return []
    with open(_file()) as file:
        return [json.loads(line) for line in file if line.endswith("\n")]
