"""Runs a notebook's code cells in order, as the main module and with no Jupyter server."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import linecache
import os
import sys
import types
from typing import Any

from stallcheck_probe.edits import patched

from stallcheck_scripts.notebooks import cells, notes, shell_lines, stand_ins
from stallcheck_scripts.notebooks.plain import PlainKernel


class Runner:
    """Cells are compiled here and not by IPython, so that each line keeps its place and an error ends the run."""

    def __init__(self, module: types.ModuleType) -> None:
        self._namespace = vars(module)
        self._kernel = _kernel(module)
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._event_loop: Any = None

    def run(self, cell: cells.Cell) -> None:
        notes.cell = cell.number
        name = f"<cell {cell.number}>"
        linecache.cache[name] = (len(cell.source), None, cell.source.splitlines(keepends=True), name)
        shell_lines.begin_cell(cell.source)
        source = self._kernel.to_python(cells.unwrapped(cell.source, self._namespace))
        tree = compile(source, name, "exec", self._flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        stand_ins.replace_imports(tree, self._namespace)
        if patched.prepare_tree:
            patched.prepare_tree(tree, name)
        code = compile(tree, name, "exec", self._flags, dont_inherit=True)
        self._flags |= code.co_flags & annotations.compiler_flag
        with self._kernel.running_cell():
            result = eval(code, self._namespace)
            if code.co_flags & inspect.CO_COROUTINE:
                self._await(result)

    def _await(self, coroutine: object) -> None:
        import asyncio

        # One loop for all cells, since a task may outlive the cell that made it.
        self._event_loop = self._event_loop or asyncio.new_event_loop()
        self._event_loop.run_until_complete(coroutine)


def _kernel(module: types.ModuleType) -> Any:
    if importlib.util.find_spec("IPython") is None:
        return PlainKernel(module)
    from stallcheck_scripts.notebooks import ipython

    return ipython.start(module)


def _show_without_runner(kind: type[BaseException], error: BaseException, trace: types.TracebackType | None) -> None:
    import traceback

    while trace and not trace.tb_frame.f_code.co_filename.startswith("<cell"):
        trace = trace.tb_next
    traceback.print_exception(kind, error, trace)


def main() -> None:
    path = os.path.abspath(sys.argv[1])
    code_cells = cells.read(path)
    os.chdir(os.path.dirname(path))
    # `!python` must mean this environment's, even where it is not the active one.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    sys.argv, sys.path[0] = sys.argv[1:], os.getcwd()
    module = types.ModuleType("__main__")
    sys.modules["stallcheck_notebook_runner"], sys.modules["__main__"] = sys.modules["__main__"], module
    stand_ins.install()
    runner = Runner(module)
    sys.excepthook = _show_without_runner
    for cell in code_cells:
        try:
            runner.run(cell)
        except Exception:
            if not cell.may_raise:
                raise


if __name__ == "__main__":
    main()
