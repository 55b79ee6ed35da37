"""Prepares a launch script: its folders and log files are diverted, and the rest is vetted."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys

from . import changes, file_commands, policy, shell, vetting
from .state import state
from .vetting import program_name


class Launcher:
    def __init__(self, words: list[str]) -> None:
        self.words = words
        #: The shell with its options, the text that it runs, and `$0` with the arguments.
        self.shell, self.text, self.arguments = _take_apart(words)

    def prepare(self) -> list[str] | None:
        """The command to start in its place, if that is another. Raises `Refusal`."""
        checks = vetting.Vetting(os.getcwd(), os.environ)
        edits = _edits(self.text) if self.shell and os.name != "nt" else {}
        if not edits or program_name(self.words[0]) in map(program_name, state.allowed_programs):
            checks.command(self.words)
            return None
        checks.line(self.text, diverted=frozenset(edits))
        text = self.text
        for start, (old, new) in sorted(edits.items(), reverse=True):
            text = text[:start] + new + text[start + len(old) :]
        # With -c the shell has no file, and $0 stands for it.
        text = re.sub(r"\$\{BASH_SOURCE(?:\[0\])?|\$(BASH_SOURCE\b)", lambda found: "$0" if found[1] else "${0", text)
        python = f"{shlex.quote(sys.executable)} -c"
        functions = (
            f"stallcheck_mkdir() {{ {python} 'import {file_commands.__name__} as c; c.main()' mkdir \"$@\"; }}; "
            f"stallcheck_file() {{ {python} 'import {__name__} as c; c.print_writable()' \"$@\"; }}; "
        )
        return [*self.shell, "-c", functions + text, *self.arguments]

    def training_line(self) -> str | None:
        """The line of the launcher that is likeliest to train."""
        checks, lines = vetting.Vetting(os.getcwd(), os.environ), []
        for command in shell.split(vetting.for_posix(self.text)) or []:
            words = [checks.expand(word) for word in command.words]
            assignments = [checks.expand(word) for word in command.prefix if "=" in word.raw]
            checks.variables.update(word.partition("=")[::2] for word in (words[1:] if "export" in words[:1] else []))
            checks.variables.update(word.partition("=")[::2] for word in assignments)
            words = words[1:] if words[:1] in (["exec"], ["nohup"], ["time"], ["call"]) else words
            has_script = any(word.endswith(".py") or word == "-m" for word in words) and "pip" not in words
            if has_script and (any(vetting.is_python(word) for word in words[:4]) or "$" in words[0]):
                typed = (self.arguments[1:] if word in ("$@", "$*", "%*") else [word] for word in words)
                lines.append(" ".join(word if "$" in word else _quote(word) for each in typed for word in each))
        return next((line for line in lines if "train" in line), lines[-1] if lines else None)


def _quote(word: str) -> str:
    return subprocess.list2cmdline([word]) if os.name == "nt" else shlex.quote(word)


def _take_apart(words: list[str]) -> tuple[list[str], str, list[str]]:
    if program_name(words[0]) not in vetting.SHELLS:
        path = shutil.which(words[0]) or words[0]
        text = vetting.text_of(path)
        first_line = re.match(r"#!(.*\b(?:ba|z|da|k)?sh\b.*)", text)
        is_script = first_line or path.lower().endswith((".bat", ".cmd"))
        return (first_line[1].split() if first_line else []), text if is_script else "", [path, *words[1:]]
    for place, word in enumerate(words[1:], 1):
        if re.fullmatch(r"-[a-z]*c", word) and words[place + 1 :]:
            options = [word[:-1]] * (word != "-c")
            return [*words[:place], *options], words[place + 1], words[place + 2 :] or words[:1]
        if not word.startswith(("-", "+")) and word != "pipefail":
            return words[:place], vetting.text_of(word), words[place:]
    return [], "", []


def _edits(text: str) -> dict[int, tuple[str, str]]:
    """By their place: each word that is to be replaced, and its replacement."""
    edits = {}
    for command in shell.split(text) or []:
        program = command.words[0] if command.words else shell.Word("", 0)
        files = [(word, text[: word.start].rstrip().endswith(">>")) for word in command.outputs]
        if program.raw == "tee":
            files += [(word, True) for word in command.words[1:] if not word.raw.startswith("-")]
            edits[program.start] = (program.raw, program.raw)
        for word, appends in files:
            if not re.match(r"/dev/(?!shm/)|/proc/", word.text):
                edits[word.start] = (word.raw, f'"$(stallcheck_file {word.raw}{" append" * appends})"')
        if program_name(program.raw) == "mkdir":
            edits[program.start] = (program.raw, "stallcheck_mkdir")
        elif re.fullmatch(r"(/usr)?/bin/\w+", program.raw) and state.locked and _is_confined(program.raw):
            edits[program.start] = (program.raw, os.path.basename(program.raw))
    return edits


def _is_confined(path: str) -> bool:
    """By its bare name it would run as `src/launch/guard/file_tools.rs` has it."""
    return os.path.lexists(os.path.join(state.folder, "tools", os.path.basename(path)))


def print_writable() -> None:
    """For a launcher's redirection: the file that the shell may open in place of the first argument."""
    if not state.folder:
        sys.exit("stallcheck's write guard is not in force")
    state.model_pid = os.getpid()  # What goes there may be weights.
    path = sys.argv[1]
    try:
        location = changes.writable(path, policy.kind_by_name(path), keep_content=len(sys.argv) > 2)
    except OSError as error:
        sys.exit(f"{path}: {error.strerror}")
    sys.stdout.buffer.write(os.fsencode(location))
