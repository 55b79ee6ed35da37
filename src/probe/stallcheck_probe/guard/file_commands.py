"""`cp`, `mv`, `rm` and their kin, done with Python's file functions so that they are diverted like those."""

from __future__ import annotations

import errno
import getopt
import glob
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from . import real
from .state import state

# The long options that stand for short ones. The rest of each command's options change nothing here.
_LONG = {"recursive": "r", "archive": "a", "force": "f", "parents": "p", "no-clobber": "n", "symbolic": "s"}
_LONG |= {"verbose": "v", "update": "u", "no-target-directory": "T", "target-directory=": "t", "preserve": "p"}


def _remove(options: dict[str, str], path: str) -> None:
    if not os.path.lexists(path) and "f" in options:
        return
    if os.path.basename(path.rstrip("/")) in ("", ".", ".."):
        raise real.error(errno.EINVAL, path)
    is_tree = "r" in options and os.path.isdir(path) and not os.path.islink(path)
    (shutil.rmtree if is_tree else os.unlink)(path)


def _make_folder(options: dict[str, str], path: str) -> None:
    Path(path).mkdir(parents="p" in options, exist_ok="p" in options)


def _copy(options: dict[str, str], source: str, target: str) -> None:
    copy = shutil.copy2 if options.keys() & {"a", "p"} else shutil.copy
    is_recursive = bool(options.keys() & {"a", "r"})
    if is_recursive and os.path.islink(source) and "L" not in options:
        _link({"s": "", "f": ""}, os.readlink(source), target)
    elif is_recursive and os.path.isdir(source):
        if (os.path.realpath(target) + os.sep).startswith(os.path.realpath(source) + os.sep):
            raise real.error(errno.EINVAL, target)
        Path(target).mkdir(exist_ok=True)
        for name in os.listdir(source):
            _copy(options, os.path.join(source, name), os.path.join(target, name))
    elif os.path.isdir(target):
        raise real.error(errno.EISDIR, target)
    else:
        copy(source, target)


def _move(options: dict[str, str], source: str, target: str) -> None:
    if os.path.realpath(source) == os.path.realpath(target) and not os.path.islink(target):
        raise real.error(errno.EINVAL, target)
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.move(source, target)


def _link(options: dict[str, str], source: str, target: str) -> None:
    if "f" in options and os.path.lexists(target):
        os.unlink(target)
    (os.symlink if "s" in options else os.link)(source, target)


#: Each with its short options.
_ON_EACH_PATH: dict[str, tuple[str, Callable[[dict[str, str], str], None]]] = {
    "rm": ("rRfv", _remove),
    "mkdir": ("pvm:", _make_folder),
    "rmdir": ("v", lambda options, path: os.rmdir(path)),
    "touch": ("", lambda options, path: Path(path).touch()),
}
_ON_EACH_SOURCE: dict[str, tuple[str, Callable[[dict[str, str], str, str], None]]] = {
    "cp": ("rRafpvnuLTt:", _copy),
    "mv": ("fvnuTt:", _move),
    "ln": ("sfvnTt:", _link),
}
NAMES = (*_ON_EACH_PATH, *_ON_EACH_SOURCE)


def run(name: str, arguments: list[str], folder: str) -> str:
    """Runs the command in that folder, and returns its complaints. With none it has succeeded."""
    try:
        found, paths = getopt.gnu_getopt(arguments, {**_ON_EACH_PATH, **_ON_EACH_SOURCE}[name][0], list(_LONG))
    except getopt.GetoptError as error:
        return f"{name}: stallcheck's write guard cannot stand in for this, and did nothing ({error})\n"
    short = {long.rstrip("="): letter for long, letter in _LONG.items()}
    options = {short.get(option[2:], option[1].replace("R", "r")): value for option, value in found}
    if name in _ON_EACH_PATH:
        jobs = [(os.path.join(folder, path),) for path in paths if path]
        act: Callable[..., None] = _ON_EACH_PATH[name][1]
    else:
        jobs, act = _pairs(name, options, paths, folder), _ON_EACH_SOURCE[name][1]  # type: ignore[assignment]
        if not jobs and len(paths) != 2 and not options.keys() & {"n", "u"}:
            return f"{name}: the last operand is missing, or is not a folder\n"
    complaints = ""
    for job in jobs:
        try:
            act(options, *job)
        except OSError as error:
            complaints += f"{name}: {job[0]}: {error.strerror or error}\n"
    return complaints


def _pairs(name: str, options: dict[str, str], paths: list[str], folder: str) -> list[tuple[str, str]]:
    """Each source with its target."""
    *sources, target = [*paths, options["t"]] if "t" in options else paths or [""]
    target = os.path.join(folder, target)
    keeps_link = name == "ln" and "n" in options and os.path.islink(target)
    is_into = os.path.isdir(target) and "T" not in options and not keeps_link
    pairs = []
    for source in sources if is_into or len(sources) == 1 else []:
        final = os.path.join(target, os.path.basename(source.rstrip("/"))) if is_into else target
        source = source if name == "ln" and "s" in options else os.path.join(folder, source)
        both_are_files = name != "ln" and os.path.isfile(source) and os.path.isfile(final)
        is_kept = "n" in options or ("u" in options and both_are_files and not _is_newer(source, final))
        if not (both_are_files and is_kept):
            pairs.append((source, final))
    return pairs


def _is_newer(path: str, other: str) -> bool:
    return os.path.getmtime(path) > os.path.getmtime(other)


def expand(pattern: str, folder: str) -> list[str]:
    """A shell would miss the files that were diverted."""
    prefix = "" if os.path.isabs(pattern) else os.path.join(folder, "")
    return sorted(path[len(prefix) :] for path in glob.glob(glob.escape(prefix) + pattern)) or [pattern]


def main() -> None:
    """For a command in the midst of a longer line, which a real shell runs."""
    if not state.folder:
        sys.exit("stallcheck's write guard is not in force")
    state.model_pid = os.getpid()  # What it copies may be weights.
    name, *given = sys.argv[1:]
    arguments = [path for word in given for path in ([word] if os.path.lexists(word) else expand(word, ""))]
    sys.exit(run(name, arguments, "").rstrip() or 0)
