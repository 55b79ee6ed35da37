"""Tells the user's files from those that were installed or generated."""

from __future__ import annotations

import functools
import linecache
import os
import re
import site
import sys

PROBE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
_IN_PACKAGES = re.compile(r".*(?:site-packages|dist-packages|__pypackages__[/\\][\d.]+[/\\]lib)[/\\]([^/\\]+)")
# By compilers, and by the hubs that fetch a model's code.
_GENERATED = re.compile(r"torchinductor_|__autograph_generated_|[/\\](transformers_modules|torch[/\\]hub)[/\\]")
_ADDED_BY_FIX = "`stallcheck fix` added this file"
_SHIM_IMPORT = re.compile(r"^\s*from (?!importlib|pkg_resources)(\w+)[\w.]* import", re.MULTILINE)


_added: set[str] = set()


def is_own(file: str) -> bool:
    # The cache is safe under workers, and not the user's to edit.
    return _is_in_project(file) and not is_added_by_fix(file, "sample_cache")


def is_added_by_fix(file: str, name: str) -> bool:
    """Whether it is the project's copy of that module of `supplied`. That is known once it is imported."""
    if name not in file or name not in os.path.basename(file):
        return False
    if file not in _added:
        modules = (vars(module) for key, module in sys.modules.copy().items() if name in key and module)
        _added.update(each["__file__"] for each in modules if _ADDED_BY_FIX in (each.get("__doc__") or ""))
    return file in _added


@functools.cache
def _is_in_project(file: str) -> bool:
    if file.startswith("<"):
        return file.startswith("<cell")
    is_supplied = file.startswith((_STANDARD_LIBRARY, PROBE_FOLDER)) or _GENERATED.search(file)
    return not (is_supplied or package_of(file) or _is_shim(file))


@functools.cache
def package_of(file: str) -> str | None:
    """The installed package that holds the file."""
    found = _IN_PACKAGES.match(file)
    return found[1].removesuffix(".py") if found else None


def _is_shim(file: str) -> bool:
    """Whether an installer wrote it, to start a package's command. On Windows it is packed into an .exe."""
    if re.search(r"\.exe[/\\]__main__\.py$", file, re.IGNORECASE):
        return True
    if file.endswith(".py") and not file.endswith("-script.py"):
        return False
    prefixes = (sys.prefix, os.path.join(sys.prefix, "local"), site.USER_BASE or sys.prefix)
    folders = {os.path.realpath(os.path.join(prefix, name)) for prefix in prefixes for name in ("bin", "Scripts")}
    return os.path.dirname(os.path.realpath(file)) in folders


def started_package() -> str | None:
    """The installed package whose command was run, where the user has no script of their own."""
    return _package_behind(getattr(sys.modules["__main__"], "__file__", None) or "")


@functools.cache
def _package_behind(main_file: str) -> str | None:
    if not _is_shim(main_file):
        return package_of(main_file)
    # With the module's names, its loader gives the source of a shim inside an .exe.
    source = "".join(linecache.getlines(main_file, vars(sys.modules["__main__"])))
    found = _SHIM_IMPORT.search(source)
    return found[1] if found else None


def is_of_started_package(file: str) -> bool:
    return started_package() is not None and package_of(file) == started_package()
