"""Rewrites a command that the script starts, so that it sees and changes what the script would."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Mapping

from . import changes, file_commands, overlay, policy, real, shell, vetting
from .state import state
from .vetting import program_name


class CommandLine:
    def __init__(self, folder: str, variables: Mapping[str, str]) -> None:
        self.folder = folder
        self.vetting = vetting.Vetting(folder, variables)

    def vet(self, words: list[str]) -> None:
        with _stopping_if_refused():
            self.vetting.command(words)

    def for_program(self, words: list[str]) -> list[str] | str:
        """The words to start, or a shell's line to run in their place."""
        name = program_name(words[0])
        if name in file_commands.NAMES:
            return _line_that_ends_with(file_commands.run(name, words[1:], self.folder))
        if name in vetting.SHELLS and len(words) > 2 and words[1] in ("-c", "-ec", "-lc") and os.name != "nt":
            return [*words[:2], self.for_shell(words[2]), *words[3:]]
        self.vet(words)
        # Python sees diverted files, but for its own script.
        is_python = vetting.is_python(words[0])
        located = [word if is_python and not word.endswith(".py") else self._located(word) for word in words]
        return located if os.path.dirname(words[0]) else [words[0], *located[1:]]

    def for_shell(self, line: str) -> str:
        """The line to give the shell in place of this one."""
        commands = shell.split(vetting.for_posix(line)) or []
        if commands and all(map(_is_plain_file_command, commands)):
            return _line_that_ends_with(self._run_here(commands))
        # cmd.exe has no functions, and its quoting is another.
        is_posix = os.name != "nt"
        line = self._with_paths_located(line, commands)
        with _stopping_if_refused():
            self.vetting.line(line, diverts_file_commands=is_posix)
        stand_in = shlex.join([sys.executable, "-c", f"import {file_commands.__name__} as commands; commands.main()"])
        used = [name for name in file_commands.NAMES if is_posix and name in line]
        return "".join(f'{name}() {{ {stand_in} {name} "$@"; }}; ' for name in used) + line

    def works_without_lock(self, line: str) -> bool:
        """Whether all of the line would run, with none of its writes refused. Nothing is started."""
        commands = shell.split(vetting.for_posix(line)) or []
        self.vetting.relies_on_lock = False
        try:
            if not (commands and all(map(_is_plain_file_command, commands))):
                self.vetting.line(self._with_paths_located(line, commands), diverts_file_commands=os.name != "nt")
        except vetting.Refusal:
            return False
        return True

    def _with_paths_located(self, line: str, commands: list[shell.Command]) -> str:
        replacements = self._replacements(commands) if os.name != "nt" else []
        for word, text in sorted(replacements, key=lambda replacement: -replacement[0].start):
            line = line[: word.start] + shlex.quote(text) + line[word.start + len(word.raw) :]
        return line

    def _run_here(self, commands: list[shell.Command]) -> str:
        """Starting Python for each would take far longer than the command, and show in the step."""
        complaints = ""
        for command in commands:
            if command.joiner != ("&&" if complaints else "||"):
                program, *words = command.words
                arguments = []
                for word in words:
                    arguments += file_commands.expand(word.text, self.folder) if word.is_pattern else [word.text]
                complaints = file_commands.run(program_name(program.text), arguments, self.folder)
        return complaints

    def _replacements(self, commands: list[shell.Command]) -> list[tuple[shell.Word, str]]:
        """The words that name a file which the shell or a program would otherwise miss, or change for real."""
        found = []
        for command in commands:
            program = command.words[0].text if command.words else ""
            for word in (word for word in command.outputs if word.is_literal):
                path = os.path.join(self.folder, word.text)
                try:
                    found.append((word, changes.writable(path, policy.kind_by_name(path), keep_content=True)))
                except OSError:  # The shell is to fail, as it would have.
                    found.append((word, state.tree))
            paths = list(command.inputs)
            if program in file_commands.NAMES:
                found += [(word, word.text) for word in command.words if word.is_literal and word.is_pattern]
            elif program not in ("echo", "printf") and not vetting.is_python(program):
                paths += command.words[1:]
            located = ((word, self._located(word.text)) for word in paths if word.is_literal and not word.is_pattern)
            found += [(word, text) for word, text in located if text != word.text]
            if program in ("cd", "pushd"):
                break
        return found

    def _located(self, word: str) -> str:
        """Where another program finds what the script means by this word, if that is a diverted path."""
        if word.startswith("-"):
            option, equals, path = word.partition("=")
            return option + equals + self._located(path) if path else word
        try:
            entry = overlay.find(os.path.join(self.folder, word))
        except (OSError, ValueError):
            return word
        if not word or entry.is_plain:
            return word
        if not (entry.parent and real.is_folder(entry.parent.status)):
            # The script has removed its folder, which is really still there.
            return entry.mirror if real.status(os.path.join(self.folder, word)) else word
        if entry.status is None:
            if not os.path.dirname(word) and not overlay.find(self.folder).is_plain:
                return word  # Not every word is a path.
            overlay.prepare(entry)
        elif real.is_folder(entry.status) and entry.is_diverted and overlay.is_whole(entry.mirror):
            overlay.mark_redirected_folder(entry)  # The program may fill it.
            return entry.mirror
        return overlay.readable(entry)


@contextlib.contextmanager
def _stopping_if_refused() -> Iterator[None]:
    try:
        yield
    except vetting.Refusal as refusal:
        state.stop(f"the script was stopped. {refusal}")


def _is_plain_file_command(command: shell.Command) -> bool:
    if command.prefix or command.inputs or not command.words or command.joiner not in ("", ";", "&&", "||", "\n"):
        return False
    is_silent = all(output.text == os.devnull for output in command.outputs)
    is_literal = all(word.is_literal for word in command.words)
    return is_silent and is_literal and program_name(command.words[0].text) in file_commands.NAMES


def _line_that_ends_with(complaints: str) -> str:
    """The script gets a real process, which ends as the command did."""
    if not complaints or os.name == "nt":
        return f"exit {int(bool(complaints))}"
    return f"printf %s {shlex.quote(complaints[:4096])} >&2; exit 1"
