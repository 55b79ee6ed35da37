"""Runs the script with a patch in force, although its files stay as they are.

The guard's overlay shows the patched text to `open` and to the importer. Only the main script is read past it.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import TYPE_CHECKING, Callable

from .. import origins
from ..guard import changes

if TYPE_CHECKING:
    import ast

#: If set, it may edit the syntax tree of each of the user's files and cells before that is compiled.
prepare_tree: Callable[[ast.AST, str], None] | None = None


def install(copies: dict[str, str]) -> None:
    """`copies` has the patched copy of each file, by that file's real path."""
    for path, copy in copies.items():
        if os.path.exists(path):
            changes.substitute(path, copy)
        else:  # The guard diverts these.
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(copy, "rb") as source, open(path, "wb") as target:
                target.write(source.read())
    sys.dont_write_bytecode = True
    if os.path.normcase(os.path.realpath(_script())) in map(os.path.normcase, copies):
        claim_main_script()


def _script() -> str:
    return str(getattr(sys, "argv", [""])[0])


def claim_main_script() -> None:
    is_file = os.path.isfile(_script()) and origins.is_own(os.path.abspath(_script()))
    if is_file and _claim_script not in sys.path_hooks:
        sys.path_hooks.insert(0, _claim_script)


def compiled(source: bytes, file: str) -> CodeType:
    import ast

    tree = ast.parse(source, file)
    if prepare_tree:
        prepare_tree(tree, file)
    return compile(tree, file, "exec", dont_inherit=True)


def _claim_script(path: str) -> _MainScript:
    """Python asks the path hooks whether its script is an archive, and if so imports `__main__` from that."""
    if os.path.abspath(path) != os.path.abspath(sys.argv[0]):
        raise ImportError
    sys.path_hooks.remove(_claim_script)
    return _MainScript("__main__", path)


class _MainScript(SourceFileLoader):
    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self.path) if name == "__main__" else None

    def get_code(self, fullname: str) -> CodeType:
        return compile("__loader__.run(globals())", __file__, "exec")

    def run(self, namespace: dict[str, object]) -> None:
        """Leaves all as Python would for a plain script. Spawned workers go by `__spec__` and `__file__`."""
        sys.path_importer_cache.pop(self.path, None)
        sys.path[sys.path.index(self.path)] = os.path.dirname(os.path.realpath(self.path))
        namespace.update(__spec__=None, __package__=None, __loader__=SourceFileLoader("__main__", self.path))
        exec(compiled(self.get_data(self.path), self.path), namespace)
