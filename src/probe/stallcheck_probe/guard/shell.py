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
    r"|(?P<joiner>&&|\|\||;;|[;&|()\n])"
    rf"|(?P<word>{_WORD})|(?P<unknown>.)",
    re.DOTALL,
)
# Arithmetic, a test, the head of a function, and the head of a `case`.
_NO_COMMAND = re.compile(
    r"(?:for\s*)?\(\([^\n]*\)\)|\[\[\s[^\n]*?\s\]\]|(?:function\s+)?[\w-]+\s*\(\)|function\s+[\w-]+|case\s[^\n]*?\sin\b"
)
_CASE_PATTERN = re.compile(r"(?!esac\b)\(?[^\s()][^\n()]*\)")
_KEYWORDS = {"esac", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}"}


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
    #: What a here-document gives it, and whether the shell runs the substitutions in that.
    here_text: str = ""
    expands_here_text: bool = False

    def all_words(self) -> list[Word]:
        return [*self.prefix, *self.words, *self.inputs, *self.outputs]

    def substitutions(self) -> list[str]:
        """The lines that run inside its words."""
        texts = [word.raw for word in self.all_words()] + [self.here_text] * self.expands_here_text
        return [line for text in texts for line in substitutions_in(text)]


def substitutions_in(text: str) -> list[str]:
    found = (match[1] or match[2] or "" for match in re.finditer(_SUBSTITUTION, text))
    return [line for line in found if not line.startswith("(")]


def split(line: str) -> list[Command] | None:
    """None where a quote is left open."""
    commands, redirection, place, expects_pattern = [Command("")], "", 0, False
    awaiting_text: list[tuple[Command, Word]] = []
    while token := _TOKEN.match(line, place):
        command, word = commands[-1], Word(token[0], place)
        syntax = (_CASE_PATTERN if expects_pattern else _NO_COMMAND).match(line, place)
        if syntax and not token["space"] and not command.words and not substitutions_in(syntax[0]):
            place, expects_pattern = syntax.end(), not expects_pattern and syntax[0].split()[0] == "case"
            continue
        place = token.end()
        if token["unknown"]:
            return None
        if token["joiner"]:
            commands.append(Command(token[0]))
            redirection = ""  # As in `>(tee log)`.
            expects_pattern |= token[0] == ";;"
            while token[0] == "\n" and awaiting_text:
                place = _read_here_document(line, place, *awaiting_text.pop(0))
        elif token["redirection"]:
            redirection = token[0]
        elif token["word"]:
            if redirection.endswith(">&") and word.raw.strip("-0123456789") == "":
                pass
            elif redirection in ("<<", "<<-"):
                awaiting_text.append((command, word))
            elif redirection:
                (command.outputs if ">" in redirection else command.inputs).append(word)
            elif not command.words and (word.raw in _KEYWORDS or re.match(r"\w+\+?=", word.raw)):
                command.prefix.append(word)
            else:
                command.words.append(word)
            redirection, expects_pattern = "", False
    return [command for command in commands if command.all_words()]


def _read_here_document(line: str, place: int, command: Command, mark: Word) -> int:
    """Gives the place after it."""
    end = re.compile(rf"(?m)^\t*{re.escape(mark.text)}\r?$|\Z").search(line, place)
    assert end
    command.here_text, command.expands_here_text = line[place : end.start()], mark.raw == mark.text
    return end.end()
