"""Has Pillow decode the script's JPEGs at a reduced size."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from typing import Any

from . import fetch_trace, image_folders, sources, supplying
from .edit import Edit
from .sources import Source

_OPENING = [
    "def {name}(path):",
    '{step}"""A JPEG is decoded at a half, a quarter or an eighth of its size, where that leaves enough pixels."""',
    "{step}image = PIL.Image.open(path)",
    "{step}image.draft(image.mode, ({side}, {side}))",
    "{step}return image{converting}",
    "",
    "",
]


def edits(loader: Any, short_side: int) -> Iterator[Edit]:
    trace, pillow = fetch_trace.of(loader), sys.modules.get("PIL.Image")
    if not trace or not pillow:
        return
    for function in (each for each in trace.own_functions() if supplying.is_of_project(each.source)):
        calls = (node for node in ast.walk(function.node) if isinstance(node, ast.Call) and len(node.args) == 1)
        opening = [call for call in calls if sources.look_up(call.func, function.names) is pillow.open]
        if opening := [call for call in opening if function.lines_of(call) and not call.keywords]:
            name, edit = _with_opener(function.source, opening[0], short_side, "")
            edit.replacements += [function.source.replace(call.func, name) for call in opening]
            yield edit
    for source, call, _ in image_folders.mentions(trace.image_folder) if trace.image_folder else ():
        if isinstance(call, ast.Call) and len(call.args) < 4 and all(each.arg != "loader" for each in call.keywords):
            name, edit = _with_opener(source, call, short_side, '.convert("RGB")')
            edit.replacements += source.add_keyword(call, f"loader={name}")
            yield edit


def _with_opener(source: Source, use: ast.AST, side: int, converting: str) -> tuple[str, Edit]:
    name, step = source.unused_name("open_reduced"), source.indentation_step()
    lines = [line.format(name=name, step=step, side=side, converting=converting) for line in _OPENING]
    made = [*source.add_import("import PIL.Image"), *source.insert_before(source.outermost(use), lines)]
    return name, Edit("source", replacements=made)
