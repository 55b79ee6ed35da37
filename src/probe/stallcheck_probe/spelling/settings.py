"""Turns the leads of a trail into ways to give its setting another value."""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from .. import origins
from . import configs, flags, sites, sources
from .trail import Argument, Key, Trail
from .way import Edit, Way, in_the_style_of, plain_name

_OF_ANOTHER_LOADER = re.compile("val|test|predict")


def ways(trail: Trail, present: object) -> Iterator[Way]:
    """`present` is the value in force."""
    for key in trail.keys:
        yield from flags.ways(key.name, key.wanted)
        yield from _overrides(key)
        for entry in sorted(configs.named(key.name), key=lambda entry: _distance(key, entry.keys)):
            if origins.is_own(entry.file) and (text := in_the_style_of(entry.value, key.wanted)):
                yield Way("config", edits=[Edit(entry.file, entry.start, entry.end, tuple(text.encode()))])
    for name, wanted in trail.variables:
        text = in_the_style_of(os.environ.get(name, ""), wanted) or str(int(wanted) if wanted is True else wanted)
        # A script that only asks whether it is set takes "0" for yes.
        yield from (Way("variable", variables={name: each}) for each in (["0", ""] if text == "False" else [text]))
    for source, literal, wanted in trail.literals:
        if text := _in_place_of(source.text_of(literal), literal.value, present, wanted):
            yield Way("source", edits=[source.replace(literal, text)])


def known_names(trail: Trail) -> list[str]:
    """Of the script's flags and config entries, those that plainly mean the trail's setting."""
    names = [*flags.names(), *sites.overridable, *(entry.keys[-1] for entry in configs.entries())]
    return [name for name in dict.fromkeys(map(plain_name, names)) if trail.is_meant_by(name)]


def at_call(argument: Argument, text: str) -> Way:
    source, given = argument.source, argument.given
    edits = [source.replace(given, text)] if given else source.add_keyword(argument.call, f"{argument.name}={text}")
    return Way("source", edits=edits, at_call=True)


def as_new_argument(trail: Trail) -> Iterator[Way]:
    """To a class of a package, such as `TrainingArguments`, that has a parameter for it."""
    for source, namespace in sources.own().items():
        for call in (node for node in source.nodes if isinstance(node, ast.Call)):
            taken = _parameters(call.func, namespace)[len(call.args) :]
            given = {each.arg for each in call.keywords}
            for key in (key for key in trail.keys if key.name in taken and key.name not in given):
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


def _overrides(key: Key) -> Iterator[Way]:
    """New words for a command line that sets whatever key a config has."""
    if any(flags.ways(key.name, key.wanted)):
        return
    text = str(key.wanted).lower()
    if sites.overridable:
        dotted = [name for name in sites.overridable if plain_name(name) == key.name]
        dotted.sort(key=lambda name: _distance(key, name.split(".")))
        yield from (Way("flag", arguments=[f"{name}={text}"]) for name in dotted)
    elif entry := min(configs.named(key.name), key=lambda entry: _distance(key, entry.keys), default=None):
        if flags.takes_overrides():
            yield Way("flag", arguments=[f"{'.'.join(entry.keys)}={text}"])
        elif "fire" in sys.modules and len(entry.keys) == 1:
            yield Way("flag", arguments=[f"--{entry.keys[0]}", str(key.wanted)])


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
