"""Runs a notebook's shell lines under the write guard, and skips those that it would have to refuse."""

from __future__ import annotations

import os
import re
import subprocess
from types import SimpleNamespace

from stallcheck_probe.guard import shell
from stallcheck_probe.guard.command_line import CommandLine
from stallcheck_probe.guard.vetting import for_posix, program_name

from . import notes

_INSTALLER = re.compile(r"pip[\d.]*x?|conda|mamba|micromamba|uv|poetry|mim|apt|apt-get|setup\.py")
_INSTALLING = {"install", "uninstall", "add", "remove", "update", "upgrade", "sync", "develop", "create"}
# These would wait for a browser, or for a password.
_INTERACTIVE = re.compile(r"tensorboard|jupyter|streamlit|gradio|login")
_REMOVERS = {"rm", "rmdir"}

_cell = SimpleNamespace(fetches_anew=False)


def begin_cell(source: str) -> None:
    """A cell that removes its data, to download or unpack it again, must keep the old if the second half is skipped."""
    lines = re.findall(r"(?m)^\s*!(.*)", source) if re.search(r"(?m)^\s*!\s*rm", source) else []
    _cell.fetches_anew = any(not _installs(line) and not _is_guarded(line) for line in lines)


def run(line: str, capture: bool = False) -> str:
    """Returns the output if it is captured. As in Jupyter, the notebook goes on after a line that fails."""
    if skipped := _part_to_skip(line):
        notes.skipped(f"!{skipped}")
        return ""
    pipe = subprocess.PIPE if capture else None
    words = ["bash", "-c", line] if os.path.exists("/bin/bash") else line
    done = subprocess.run(
        words, shell=words is line, stdout=pipe, stderr=pipe and subprocess.STDOUT, text=True, errors="replace"
    )
    return done.stdout or ""


def _commands(line: str) -> list[list[str]]:
    commands = shell.split(for_posix(line)) or []
    return [[word.text for word in command.words] for command in commands if command.words]


def _installs(line: str) -> str | None:
    for words in _commands(line):
        installers = [name for name in map(program_name, words[:4]) if _INSTALLER.fullmatch(name)]
        if installers and "run" not in words[:2] and (verbs := [word for word in words if word in _INSTALLING]):
            return f"{installers[-1]} {verbs[0]}"
    return None


def _is_guarded(line: str) -> bool:
    return CommandLine(os.getcwd(), os.environ).works_without_lock(line)


def _part_to_skip(line: str) -> str | None:
    if installing := _installs(line):
        return installing
    commands = _commands(line)
    for words in commands:
        name = program_name(words[0])
        if _INTERACTIVE.fullmatch(name) or "login" in words[1:3] or (_cell.fetches_anew and name in _REMOVERS):
            return name
    if _is_guarded(line):
        return None
    names = [program_name(words[0]) for words in commands]
    return next((name for name in names if name not in ("cd", "export") and not _is_guarded(name)), "sh")
