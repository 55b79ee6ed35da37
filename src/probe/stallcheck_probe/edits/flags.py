"""The script's own command line: the options that its parser has, and the words that set one."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Callable

from .. import hooks, imports
from ..hooks import Around
from .edit import Edit, in_the_style_of, plain_name

_KEY_AND_VALUE = re.compile(r"(-{0,2}\+{0,2}[A-Za-z_][\w.-]*)=(.*)")


@dataclass
class Option:
    name: str
    #: Those that take a value.
    flags: list[str] = field(default_factory=list)
    #: Those that take none, with what each sets.
    switches: Mapping[str, object] = field(default_factory=dict)
    is_number: bool = False
    default: object = None


_options: list[Option] = []
_typed: list[str] = []


def install() -> None:
    _typed.extend(getattr(sys, "argv", [])[1:])
    imports.after_import("argparse", _watch_argparse)
    imports.after_import("click", _watch_click)


def _watch_argparse(argparse: ModuleType) -> None:

    def parse(real: Around, self: Any, words: list[str], *arguments: Any, **keywords: Any) -> Any:
        if words or not _typed:  # Or else it was given a list of its own.
            _options.extend(_of_argparse(action) for action in self._actions if action.option_strings)
        return real(self, words, *arguments, **keywords)

    # The one method that the parsers built on argparse all come through.
    hooks.around(argparse.ArgumentParser, "_parse_known_args", parse)


def _of_argparse(action: Any) -> Option:
    names = list(action.option_strings)
    if action.nargs != 0:
        return Option(str(action.dest), names, is_number=action.type is int, default=action.default)
    is_pair = action.const is None  # As `BooleanOptionalAction` makes.
    switches = {name: not name.startswith(("--no-", "--no_")) if is_pair else action.const for name in names}
    return Option(str(action.dest), switches=switches)


def _watch_click(click: ModuleType) -> None:
    def note(self: Any) -> None:
        for each in (each for each in self.params if isinstance(each, click.Option)):
            switches = {**dict.fromkeys(each.opts, True), **dict.fromkeys(each.secondary_opts, False)}
            valued = Option(each.name, each.opts, default=each.default)
            _options.append(Option(each.name, switches=switches) if each.is_flag else valued)

    hooks.before(click.Command, "parse_args", note)


def names() -> list[str]:
    return [option.name for option in _options]


def with_new_text(new_text: Callable[[str], str | None]) -> Iterator[tuple[str, Edit]]:
    """For each typed word or default that `new_text` has another for: that old text, and the edit."""
    for before, word in zip(["", *_typed], _typed):
        found = _KEY_AND_VALUE.fullmatch(word)
        start, old = (f"{found[1]}=", found[2]) if found else ("", word)
        flag = [before] * (before.startswith("-") and not found)
        if new := new_text(old):
            yield old, Edit("flag", [*flag, word], [*flag, start + new])
    for option in _options:
        is_typed = any(word.partition("=")[0] in option.flags for word in _typed)
        if isinstance(option.default, (str, os.PathLike)) and option.flags and not is_typed:
            old = str(option.default)
            yield from ((old, edit) for new in [new_text(old)] if new for edit in _by_value(option, new))


def takes_overrides() -> bool:
    """Whether the command has words such as `epochs=10`."""
    return any(_KEY_AND_VALUE.fullmatch(word) and not word.startswith("-") for word in _typed)


def edits(name: str, wanted: object) -> Iterator[Edit]:
    options = [option for option in _options if plain_name(option.name) == name]
    for option in options:
        yield from _by_switch(option, wanted) if option.switches else _by_value(option, wanted)
    if not options:
        yield from _by_typed_word(name, wanted)


def _by_switch(option: Option, wanted: object) -> Iterator[Edit]:
    against = [word for word in _typed if option.switches.get(word, wanted) != wanted]
    fitting = [word for word, value in option.switches.items() if value == wanted]
    if against or (fitting and not set(fitting) & set(_typed)):
        yield Edit("flag", against[-1:], sorted(fitting, key=len)[-1:])


def _by_value(option: Option, wanted: object) -> Iterator[Edit]:
    text = str(int(wanted) if option.is_number and isinstance(wanted, bool) else wanted)
    for index, word in reversed(list(enumerate(_typed))):
        flag, equals, value = word.partition("=")
        following = [each for each in _typed[index + 1 : index + 2] if not each.startswith("--")]
        if flag in option.flags:
            new = in_the_style_of(value if equals else "".join(following), wanted) or text
            yield Edit("flag", [word], [f"{flag}={new}"]) if equals else Edit("flag", [word, *following], [word, new])
            return
        if word[:2] in option.flags and word[2:].isdigit():
            yield Edit("flag", [word], [word[:2] + text])
            return
    long = (flag for flag in option.flags if flag.startswith("--"))
    yield Edit("flag", [], [next(long, option.flags[0]), text])


def _by_typed_word(name: str, wanted: object) -> Iterator[Edit]:
    """Whatever reads the command line, a word that names the setting can be given another value."""
    for word, following in zip(_typed, [*_typed[1:], ""]):
        if found := _KEY_AND_VALUE.fullmatch(word):
            if plain_name(found[1]) == name and (text := in_the_style_of(found[2], wanted)):
                yield Edit("flag", [word], [f"{found[1]}={text}"])
        elif plain_name(word) == name and (text := in_the_style_of(following, wanted)):
            yield Edit("flag", [word, following], [word, text])
