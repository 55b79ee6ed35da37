"""Points the script at a smaller copy of its data."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

from . import flags, settings, sites, sources, supplying
from .edit import ConfigKey, Copy, Edit, plain_name

# It may match more than the entries, since the supervisor parses the files.
_ENTRY = re.compile(r"""\b([A-Za-z][\w-]*)["' \t]*[:=]["' \t]*([^"'#,\r\n]+)""")


def edits(folder: str, size: int) -> Iterator[Edit]:
    """By each flag, variable, config entry or string that names the data's folder, or one above it."""
    data, here = Path(folder).resolve(), Path.cwd().resolve()

    def copy_of(text: str) -> Copy | None:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            named = Path(text).expanduser().resolve()
            if named in (data, *data.parents) and named not in (here, *here.parents) and text.strip("./\\~"):
                stem = text.rstrip("/\\")
                beside = f"{stem}-{size}"
                if not os.access(os.path.dirname(os.path.abspath(os.path.expanduser(beside))), os.W_OK):
                    beside = f"{named.name}-{size}"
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
