"""What the processes of a run share through the private folder, which `src/launch/probe.rs` lays out."""

from __future__ import annotations

import mmap
import os
import sys
from _thread import get_ident
from binascii import crc32

from . import real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The table starts with two flags and a token that changes whenever a folder or link does. The rest is marks.
OVERLAY_USED, FOLDER_REDIRECTED = range(2)
LAYOUT = slice(8, 16)
# For each action, so that a long download cannot crowd out a kept checkpoint.
_MAX_REPORTS = 100
# Of multiprocessing, and no file of the user's.
_HEAP = "/dev/shm/pym-"

folder = tree = views = temp = ""
locked = False
cap_bytes = 0
allowed_programs: list[str] = []
allowed_hosts: list[str] = []
allowed_libraries: list[str] = []
#: The kind of each resolved path under which changes may be real: `PlaceKind` in `src/launch/guard`.
places: dict[str, str] = {}
#: Allowed paths that the keeper had to make. The script sees one only once it has made it too.
placeholders: set[str] = set()
#: The process that holds a model. Its forked workers do not count.
model_pid = 0
table: mmap.mmap
on_report: Callable[[str, str], None] = print
stop: Callable[[str], None] = sys.exit

_slots = 1
_reported: dict[str, set[str]] = {}


def attach(settings: dict[str, Any]) -> None:
    global \
        folder, \
        tree, \
        views, \
        temp, \
        locked, \
        cap_bytes, \
        allowed_programs, \
        allowed_hosts, \
        allowed_libraries, \
        table, \
        _slots
    folder, locked, cap_bytes = os.path.realpath(settings["folder"]), settings["locked"], settings["scratch_bytes"]
    tree, views, temp = (os.path.join(folder, name) for name in ("tree", "views", "tmp"))
    allowed_programs, allowed_hosts, allowed_libraries = (
        settings[f"allowed_{kind}"] for kind in ("programs", "hosts", "libraries")
    )
    with real.open_file(os.path.join(folder, "table"), "r+b") as file:
        table = mmap.mmap(file.fileno(), 0)
    _slots = len(table) - LAYOUT.stop
    for place in settings["places"]:
        path, is_allowed = os.path.realpath(place["path"]), place["kind"] == "allowed"
        if is_allowed or real.status(path):
            places.setdefault(os.path.normcase(path), place["kind"])
        if is_allowed and place["missing"]:
            placeholders.add(path)
            mark(os.path.basename(path))


def draft(content: bytes = b"") -> str:
    """A file to fill and then move into place, so that no other process sees half of it."""
    path = os.path.join(folder, f"draft-{os.getpid()}-{get_ident()}")
    with real.open_file(path, "wb") as file:
        file.write(content)
    return path


def slot(name: str) -> int:
    # Lower case, because Windows and macOS ignore case.
    return LAYOUT.stop + crc32(name.lower().encode("utf-8", "surrogatepass")) % _slots


def mark(name: str) -> None:
    """Tell every process that paths with this name need a look at the overlay. A false hit only costs time."""
    table[slot(name)] = table[OVERLAY_USED] = 1


def note_new_layout() -> None:
    """Tell every process to resolve folders afresh."""
    table[LAYOUT] = os.urandom(8)


def own_marker(path: str, status: os.stat_result) -> str:
    """The file that says that this run made something real."""
    # By inode, so that files stay ours when their folder is renamed. Some mounts have no inode numbers.
    name = os.path.basename(path) if status.st_ino else path
    return os.path.join(folder, "own", f"{status.st_dev}-{status.st_ino}-{crc32(os.fsencode(name))}")


def report(action: str, path: str) -> None:
    paths = _reported.setdefault(action, set())
    if len(paths) < _MAX_REPORTS and path not in paths and "__pycache__" not in path and not path.startswith(_HEAP):
        paths.add(path)
        on_report(action, path)
