"""Adds a file of `supplied` to the user's project, beside the module that is to import it."""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
from dataclasses import dataclass
from typing import Any

from . import sources
from .edit import Replacement
from .sources import Source

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "supplied")


@dataclass
class Supplied:
    #: The name that the source knows it by.
    name: str
    file: str
    replacements: list[Replacement]

    def before(self, others: list[Replacement]) -> list[Replacement]:
        """The import comes first, since a definition that needs it may be inserted at the same place."""
        return [*self.replacements, *others]


def beside(source: Source, name: str) -> Supplied:
    with open(os.path.join(_FOLDER, f"{name}.py"), "rb") as opened:
        content = opened.read()
    namespace, folder = sources.own().get(source, {}), os.path.dirname(source.file)
    while True:
        file = os.path.join(folder, f"{name}.py")
        is_there = os.path.isfile(file) and sources.content(file) == content
        if is_there and getattr(namespace.get(name), "__file__", None):
            return Supplied(name, file, [])
        is_free = is_there or not (os.path.exists(file) or name in sys.modules or importlib.util.find_spec(name))
        if is_free and not any(name in _names_of(node) for node in source.nodes):
            break
        name += "_"
    new = [] if is_there else [Replacement(file, 0, 0, tuple(content))]
    return Supplied(name, file, [*source.add_import(*_import_lines(source, namespace, name)), *new])


def _names_of(node: ast.AST) -> list[object]:
    return [getattr(node, field, None) for field in ("id", "arg", "name", "asname")]


def _import_lines(source: Source, namespace: dict[str, Any], name: str) -> list[str]:
    if not namespace.get("__package__"):
        return [f"import {name}"]
    if "__main__" not in source.text:
        return [f"from . import {name}"]
    step = source.indentation_step()
    return ["try:", f"{step}from . import {name}", "except ImportError:  # Run as a script.", f"{step}import {name}"]


def is_of_project(source: Source) -> bool:
    """Other projects may import what lies elsewhere."""
    folders = (os.path.join(os.path.realpath(folder), "") for folder in (".", sys.path[0]))
    return source.is_own and source.file.startswith(tuple(folders))
