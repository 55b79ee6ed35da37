"""Magics and displays by IPython itself, as in Jupyter."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from stallcheck_probe.process import process
from traitlets.config import Config

from . import notes, shell_lines

# They install, start a server or another interpreter, or wait for a person.
_SKIPPED = {
    *("pip", "conda", "mamba", "micromamba", "uv", "tensorboard", "debug", "pdb", "edit", "gui"),
    *("script", "perl", "ruby", "python", "python2", "python3", "pypy", "cmd"),
}


class Kernel(InteractiveShell):  # type: ignore[misc]
    def to_python(self, source: str) -> str:
        # IPython drops the blank lines at the top, which would shift the rest.
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        return "\n" * blank_lines + str(self.transform_cell(source))

    @contextlib.contextmanager
    def running_cell(self) -> Iterator[None]:
        with self.builtin_trap:
            self.events.trigger("pre_execute")
            yield
            self.events.trigger("post_execute")

    def system(self, cmd: str) -> None:
        shell_lines.run(self.var_expand(cmd, depth=1))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        output = shell_lines.run(self.var_expand(cmd, depth=depth + 1), capture=True)
        return SList(output.splitlines()) if split else output

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        if magic_name in _SKIPPED or self.find_line_magic(magic_name) is None:
            return notes.skipped(f"%{magic_name}")
        if magic_name == "matplotlib":
            return None  # Figures are drawn as with `inline`, whichever is asked for.
        try:
            return super().run_line_magic(magic_name, line, _stack_depth + 1)
        except ImportError:
            if magic_name not in ("load_ext", "reload_ext"):
                raise
            return notes.skipped(f"%{magic_name} {line}")

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        if magic_name in ("bash", "sh", "shell"):
            shell_lines.run(cell)
            return None
        if magic_name in _SKIPPED or self.find_cell_magic(magic_name) is None:
            return notes.skipped(f"%%{magic_name}")
        return super().run_cell_magic(magic_name, line, cell)

    def enable_gui(self, gui: str | None = None) -> None:
        """There are no windows."""

    def showtraceback(self, *arguments: object, **keywords: object) -> None:
        """`%run` would show its script's error and go on."""
        error = sys.exc_info()[1]
        if error is not None:
            raise error


def start(module: ModuleType) -> Kernel:
    config = Config()
    config.HistoryManager.enabled = False
    folder = os.path.join(process.folder, "tmp", "ipython")
    os.makedirs(folder, exist_ok=True)
    kernel: Kernel = Kernel.instance(config=config, user_module=module, ipython_dir=folder)
    return kernel
