"""Shell lines and the commonest magics, where IPython is not installed."""

from __future__ import annotations

import ast
import builtins
import contextlib
import os
import re
import shlex
import sys
from types import ModuleType
from typing import Any

from . import notes, shell_lines

_SPECIAL_LINE = re.compile(r"(?P<before>\s*(?:[\w, ]+=\s*)?)(?P<sign>[!%])(?!=)(?P<rest>.*)", re.DOTALL)
_HELP = re.compile(r"(\s*)(\?\??[\w.]+|[\w.]+\?\??)\s*")
_EXPRESSION = re.compile(r"(?<!\$)\{([^{}]+)\}|\$(\w+)")
_SHELL_ALIASES = ("ls", "cat", "cp", "mv", "rm", "mkdir", "rmdir", "pwd")
# These change only how things look.
_WITHOUT_EFFECT = ("matplotlib", "config", "autoreload")


class PlainKernel:
    """What `get_ipython()` gives. Its methods have the names of IPython's, which exported notebooks call."""

    def __init__(self, module: ModuleType) -> None:
        self.user_ns = vars(module)
        self.config: dict[str, Any] = {}
        # Not as a builtin, from which libraries would conclude that IPython can be imported.
        self.user_ns["get_ipython"] = lambda: self
        vars(builtins)["display"] = lambda *objects, **options: print(*objects, sep="\n")

    def running_cell(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def to_python(self, source: str) -> str:
        if source.lstrip().startswith("%%"):
            first, _, body = source.lstrip().partition("\n")
            name, _, line = first[2:].partition(" ")
            return f"get_ipython().run_cell_magic({name!r}, {line!r}, {body!r})"
        lines = source.split("\n")
        # Only a line that Python objects to is special: `%` and `!=` may also start a continued line.
        while (index := _first_special_line("\n".join(lines))) is not None:
            last = index
            while lines[last].endswith("\\") and last + 1 < len(lines):
                last += 1
            translated = _translated(" ".join(line.removesuffix("\\") for line in lines[index : last + 1]))
            if translated is None:
                break
            lines[index : last + 1] = [translated] + [""] * (last - index)
        return "\n".join(lines)

    def system(self, line: str) -> None:
        shell_lines.run(self._expanded(line))

    def getoutput(self, line: str) -> list[str]:
        return shell_lines.run(self._expanded(line), capture=True).splitlines()

    def run_line_magic(self, name: str, line: str) -> None:
        line = self._expanded(line).strip()
        if name == "cd":
            os.chdir(os.path.expanduser(line.removeprefix("-q ").strip("'\"") or "~"))
        elif name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", line)):
            os.environ[setting[1]] = setting[2]
        elif name == "run" and not line.startswith("-") and ".ipynb" not in line:
            self._run_script(shlex.split(line, posix=os.name != "nt"))
        elif name in _SHELL_ALIASES:
            shell_lines.run(f"{name} {line}")
        elif name not in _WITHOUT_EFFECT and line != "autoreload":
            notes.skipped(f"%{name}")

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        if name in ("bash", "sh", "shell"):
            shell_lines.run(cell)
        elif name in ("writefile", "file"):
            option, _, rest = line.strip().partition(" ")
            appends = option in ("-a", "--append")
            with open((rest if appends else line).strip(" '\""), "a" if appends else "w", encoding="utf-8") as file:
                file.write(cell)
        else:
            notes.skipped(f"%%{name}")

    def _run_script(self, words: list[str]) -> None:
        arguments, sys.argv = sys.argv, words
        try:
            self.user_ns["__file__"] = words[0]
            with open(words[0], "rb") as script:
                code = compile(script.read(), words[0], "exec", dont_inherit=True)
            exec(code, self.user_ns)
        finally:
            sys.argv = arguments

    def _expanded(self, line: str) -> str:
        """`{expression}` and `$name` become their values. What Python does not know is left to the shell."""

        def value(match: re.Match[str]) -> str:
            try:
                return str(eval(match[1] or match[2], self.user_ns))
            except Exception:
                return match[0]

        return _EXPRESSION.sub(value, line)


def _first_special_line(source: str) -> int | None:
    try:
        ast.parse(source)
    except SyntaxError as error:
        # The tokeniser may object to a later line first, for a quote or a bracket in a shell line.
        lines = source.split("\n")[: error.lineno]
        return next((index for index in reversed(range(len(lines))) if _translated(lines[index])), None)
    return None


def _translated(line: str) -> str | None:
    if asked := _HELP.fullmatch(line):
        return f"{asked[1]}pass"
    if re.match(r"(pip|conda) install ", line):
        line = f"!{line}"
    special = _SPECIAL_LINE.fullmatch(line)
    if not special:
        return None
    before, rest = special["before"], special["rest"]
    if special["sign"] == "!":
        return f"{before}get_ipython().{'getoutput' if before.strip() else 'system'}({rest!r})"
    name, _, arguments = rest.partition(" ")
    return f"{before}get_ipython().run_line_magic({name!r}, {arguments!r})" if name.isidentifier() else None
