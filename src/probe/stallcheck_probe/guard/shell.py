"""Splits a shell's line into its simple commands. Unlike `shlex`, it keeps each word's quoting and position."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field

_SUBSTITUTION = r"\$\((?P<parenthesised>(?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)|`(?P<quoted>[^`]*)`"
_WORD = rf"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\{{[^}}]*\}}|{_SUBSTITUTION}|(?<==)\([^()]*\)|[^\s;&|<>()'"\\`])+"""
_TOKEN = re.compile(
    r"(?P<space>[^\S\n]+|\\\r?\n|\#[^\n]*)"
    r"|(?P<redirection>\d*(?:&>>?|>>|>&|>\||<<<|<<-?|<&|<>|[<>]))"
    r"|(?P<joiner>&&|\|\||[;&|()\n])"
    rf"|(?P<word>{_WORD})|(?P<unknown>.)",
    re.DOTALL,
)
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}"}


@dataclass
class Word:
    raw: str
    start: int

    @property
    def text(self) -> str:
        """Without its quotes. Variables stay as they are spelled."""
        return " ".join(shlex.split(self.raw))

    @property
    def is_literal(self) -> bool:
        return not re.search(r"[$`{]|^~", re.sub(r"'[^'\"]*'", "", self.raw))

    @property
    def is_pattern(self) -> bool:
        return bool(re.search(r"[*?[]", re.sub(r"""'[^']*'|"[^"]*"|\\.""", "", self.raw)))


@dataclass
class Command:
    #: The operator before it.
    joiner: str
    #: The program and its arguments.
    words: list[Word] = field(default_factory=list)
    #: The files that it is redirected to.
    outputs: list[Word] = field(default_factory=list)
    inputs: list[Word] = field(default_factory=list)
    #: The keywords and assignments before it.
    prefix: list[Word] = field(default_factory=list)

    def all_words(self) -> list[Word]:
        return [*self.prefix, *self.words, *self.inputs, *self.outputs]

    def substitutions(self) -> list[str]:
        """The lines that run inside its words."""
        raws = (word.raw for word in self.all_words())
        found = (match[1] or match[2] or "" for raw in raws for match in re.finditer(_SUBSTITUTION, raw))
        return [line for line in found if not line.startswith("(")]


def split(line: str) -> list[Command] | None:
    """None where a quote is left open."""
    commands, redirection = [Command("")], ""
    for token in _TOKEN.finditer(line):
        command, word = commands[-1], Word(token[0], token.start())
        if token["unknown"]:
            return None
        if token["joiner"]:
            commands.append(Command(token[0]))
            redirection = ""  # As in `>(tee log)`.
        elif token["redirection"]:
            redirection = token[0]
        elif token["word"]:
            if redirection.endswith(">&") and word.raw.strip("-0123456789") == "":
                pass
            elif redirection:
                (command.outputs if ">" in redirection else command.inputs).append(word)
            elif not command.words and (word.raw in _KEYWORDS or re.match(r"\w+\+?=", word.raw)):
                command.prefix.append(word)
            else:
                command.words.append(word)
            redirection = ""
    return [command for command in commands if command.all_words()]
