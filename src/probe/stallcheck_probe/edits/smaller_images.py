"""Has the script read smaller images: from a resized copy, or by decoding its JPEGs at a reduced size."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import fetch_trace, flags, image_folders, settings, sites, sources, supplying
from .edit import ConfigKey, Copy, Edit, plain_name
from .sources import Source

# It may match more than the entries, since the supervisor parses the files.
_ENTRY = re.compile(r"""\b([A-Za-z][\w-]*)["' \t]*[:=]["' \t]*([^"'#,\r\n]+)""")
_OPENING = [
    "def {name}(path):",
    '{step}"""A JPEG is decoded at a half, a quarter or an eighth of its size, where that leaves enough pixels."""',
    "{step}image = PIL.Image.open(path)",
    "{step}image.draft(image.mode, ({side}, {side}))",
    "{step}return image{converting}",
    "",
    "",
]


def pointing_at_copy(folder: str, short_side: int) -> Iterator[Edit]:
    """By each flag, variable, config entry or string that names the images' folder, or one above it."""
    data, here = Path(folder).resolve(), Path.cwd().resolve()

    def copy_of(text: str) -> Copy | None:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            named = Path(text).expanduser().resolve()
            if named in (data, *data.parents) and named not in (here, *here.parents) and text.strip("./\\~"):
                stem = text.rstrip("/\\")
                beside = f"{stem}-{short_side}"
                if not os.access(os.path.dirname(os.path.abspath(os.path.expanduser(beside))), os.W_OK):
                    beside = f"{named.name}-{short_side}"
                return Copy(os.path.expanduser(stem), os.path.expanduser(beside), beside)
        return None

    def new_text(text: str) -> str | None:
        copy = copy_of(text)
        return copy.written + text[len(text.rstrip("/\\")) :] if copy else None

    found = list(flags.with_new_text(new_text))
    for name, old in sites.overridable.items():
        if isinstance(old, str) and (new := new_text(old)):
            found.append((old, Edit("flag", arguments=[f"{name}={new}"])))
    for name, old in (entry for text in settings.config_texts() for entry in _ENTRY.findall(text)):
        if new := new_text(old.strip()):
            found.append((old.strip(), Edit("config", config_key=ConfigKey(plain_name(name), [], new))))
    for source in filter(supplying.is_of_project, sources.own()):
        for node in source.nodes:
            old = sources.text_in(node) or ""
            if old.isupper() and (new := new_text(os.environ.get(old, ""))):
                found.append((os.environ[old], Edit("variable", variables={old: new})))
            elif (new := new_text(old)) and old in (written := source.text_of(node)):
                found.append((old, Edit("source", replacements=[source.replace(node, written.replace(old, new, 1))])))
    yield from (dataclasses.replace(edit, copy=copy_of(old)) for old, edit in found)


def drafting(loader: Any, short_side: int) -> Iterator[Edit]:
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
