"""Stands in for what needs a browser: Colab's helpers, and the widgets and displays that are not installed."""

from __future__ import annotations

import ast
import importlib.util
import os
from collections.abc import Iterator
from typing import Any

from stallcheck_probe.imports import after_import

from . import notes

_DISPLAY_PACKAGES = ("IPython", "ipywidgets")
_BINDER = "_stallcheck_stand_in"


class Inert:
    """Takes any use, and does nothing. With a name, each call is noted."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Inert:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return Inert(self._name and f"{self._name}.{attribute}")

    def __call__(self, *arguments: Any, **keywords: object) -> Any:
        if self._name.endswith("userdata.get"):
            return os.environ.get(arguments[0], "")  # Colab's secrets.
        if self._name:
            notes.skipped(self._name)
        return Inert()

    def __enter__(self) -> Inert:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())


def install() -> None:
    inline = importlib.util.find_spec("matplotlib_inline") and importlib.util.find_spec("IPython")
    # A window would wait to be closed.
    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline" if inline else "Agg"
    after_import("tqdm.notebook", _use_text_bars)


def _use_text_bars(notebook: Any) -> None:
    if notebook.IProgress is None:
        from tqdm import std

        notebook.tqdm = notebook.tqdm_notebook = std.tqdm
        notebook.trange = notebook.tnrange = std.trange


def replace_imports(cell: Any, namespace: dict[str, Any]) -> None:
    """Only a cell's own statements: an import under `try` is how a notebook asks where it runs."""
    for index, statement in enumerate(cell.body):
        if isinstance(statement, ast.ImportFrom) and _needs_stand_in(statement.module or ""):
            names = [alias.asname or alias.name for alias in statement.names if alias.name != "*"]
            is_noted = (statement.module or "").startswith("google")
        elif isinstance(statement, ast.Import) and all(_is_missing_display(alias.name) for alias in statement.names):
            names, is_noted = [alias.asname or alias.name.partition(".")[0] for alias in statement.names], False
        else:
            continue
        namespace[_BINDER] = Inert
        values = ", ".join(f"{name}={_BINDER}({name if is_noted else ''!r})" for name in names)
        replacement = ast.parse(f"globals().update({values})").body[0]
        for node in ast.walk(replacement):
            ast.copy_location(node, statement)
        cell.body[index] = replacement


def _needs_stand_in(module: str) -> bool:
    # Even in Colab, these work only in its own kernel.
    return f"{module}.".startswith("google.colab.") or _is_missing_display(module)


def _is_missing_display(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _DISPLAY_PACKAGES and importlib.util.find_spec(package) is None
