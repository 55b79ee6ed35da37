"""Turns the leads of a backward slice into edits that give its setting another value."""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from . import flags, sites, sources
from .backward_slice import Argument, BackwardSlice, Key
from .edit import ConfigKey, Edit, in_the_style_of, plain_name

_OF_ANOTHER_LOADER = re.compile("val|test|predict")
# It may match more than the keys, since the supervisor parses the files.
_KEY = re.compile(r"""\b([A-Za-z][\w-]*)["' \t]*[:=]""")
_LARGEST_CONFIG = 1 << 20


def edits(leads: BackwardSlice, present: object) -> Iterator[Edit]:
    """`present` is the value in force."""
    for key in leads.keys:
        yield from flags.edits(key.name, key.wanted)
        yield from _overrides(key)
        yield Edit("config", config_key=ConfigKey(key.name, key.path, key.wanted))
    for name, wanted in leads.variables:
        text = in_the_style_of(os.environ.get(name, ""), wanted) or str(int(wanted) if wanted is True else wanted)
        # A script that only asks whether it is set takes "0" for yes.
        yield from (Edit("variable", variables={name: each}) for each in (["0", ""] if text == "False" else [text]))
    for source, literal, wanted in leads.literals:
        if new := _in_place_of(source.text_of(literal), literal.value, present, wanted):
            yield Edit("source", replacements=[source.replace(literal, new)])


def config_files() -> list[str]:
    return [os.path.realpath(file) for file in reversed(list(sites.files_read)) if not file.endswith(".py")]


def config_texts() -> Iterator[str]:
    """The script may have looked for some that do not exist."""
    for file in config_files():
        with contextlib.suppress(OSError), open(file, encoding="utf-8", errors="replace") as config:
            yield config.read(_LARGEST_CONFIG)


def known_names(leads: BackwardSlice) -> list[str]:
    """Of the script's flags and config entries, those that plainly mean the setting."""
    names = [*flags.names(), *sites.overridable, *(name for text in config_texts() for name in _KEY.findall(text))]
    return [name for name in dict.fromkeys(map(plain_name, names)) if leads.is_meant_by(name)]


def at_call(argument: Argument, text: str) -> Edit:
    source, given = argument.source, argument.given
    replacements = (
        [source.replace(given, text)] if given else source.add_keyword(argument.call, f"{argument.name}={text}")
    )
    return Edit("source", replacements=replacements, at_call=True)


def as_new_argument(leads: BackwardSlice) -> Iterator[Edit]:
    """To a class of a package, such as `TrainingArguments`, that has a parameter for it."""
    for source, namespace in sources.own().items():
        for call in (node for node in source.nodes if isinstance(node, ast.Call)):
            taken = _parameters(call.func, namespace)[len(call.args) :]
            given = {each.arg for each in call.keywords}
            for key in (key for key in leads.keys if key.name in taken and key.name not in given):
                yield at_call(Argument(source, call, key.name, None), repr(key.wanted))


def _parameters(called: ast.expr, namespace: dict[str, Any]) -> list[str]:
    def look_up(node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            owner = look_up(node.value)
            return vars(owner).get(node.attr) if inspect.ismodule(owner) else None
        return namespace.get(node.id) if isinstance(node, ast.Name) else None

    found = look_up(called)
    if inspect.isclass(found) and not found.__module__.startswith("torch."):
        with contextlib.suppress(TypeError, ValueError):
            return list(inspect.signature(found).parameters)
    return []


def _overrides(key: Key) -> Iterator[Edit]:
    """New words for a command line that sets whatever key a config has."""
    if any(flags.edits(key.name, key.wanted)):
        return
    text = str(key.wanted).lower()
    if sites.overridable:
        dotted = [name for name in sites.overridable if plain_name(name) == key.name]
        dotted.sort(key=lambda name: _distance(key, name.split(".")))
        yield from (Edit("flag", arguments=[f"{name}={text}"]) for name in dotted)
    elif flags.takes_overrides() or "fire" in sys.modules:
        yield Edit("flag", config_key=ConfigKey(key.name, key.path, key.wanted, not flags.takes_overrides()))


def _distance(key: Key, names: list[str]) -> int:
    """Less for an entry under the names that the code goes through."""
    return sum(-1 if name in key.path else bool(_OF_ANOTHER_LOADER.search(name)) for name in names[:-1])


def _in_place_of(written: str, value: object, present: object, wanted: object) -> str | None:
    if isinstance(value, str):
        text = in_the_style_of(value, wanted) if value else None
        return text and written.replace(value, text, 1)
    if isinstance(wanted, bool):
        return repr(type(value)(wanted)) if isinstance(value, int) and value == (not wanted) else None
    return repr(wanted) if value == present and not isinstance(value, bool) else None
