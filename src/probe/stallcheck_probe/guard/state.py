"""What the processes of a run share through the private folder, which `src/launch/probe.rs` lays out."""

from __future__ import annotations

import mmap
import os
import sys
from _thread import get_ident
from binascii import crc32
from typing import Any, Callable

from .. import messages
from . import real

# The table starts with two flags and a token that changes whenever a folder or link does. The rest is marks.
OVERLAY_USED, FOLDER_REDIRECTED = range(2)
LAYOUT = slice(8, 16)
# For each action, so that a long download cannot crowd out a kept checkpoint.
_MAX_REPORTS = 100
# Of multiprocessing, and no file of the user's.
_HEAP = "/dev/shm/pym-"


class State:
    table: mmap.mmap

    def __init__(self) -> None:
        self.folder = self.tree = self.views = self.temp = ""
        self.locked = False
        self.cap_bytes = 0
        self.allowed_programs: list[str] = []
        self.allowed_hosts: list[str] = []
        self.allowed_libraries: list[str] = []
        #: The kind of each resolved path under which changes may be real: `PlaceKind` in `src/launch/guard`.
        self.places: dict[str, str] = {}
        #: Allowed paths that the keeper had to make. The script sees one only once it has made it too.
        self.placeholders: set[str] = set()
        #: The process that holds a model. Its forked workers do not count.
        self.model_pid = 0
        self.last_saved = ""
        #: Resolved folders by their spelling, and the layout for which they hold.
        self.known_folders: tuple[bytes, dict[str, Any]] = (b"", {})
        self.on_report: Callable[[messages.GuardAction, str], None] = print
        self.stop: Callable[[str], None] = sys.exit
        self._slots = 1
        self._reported: dict[str, set[str]] = {}

    def attach(self, settings: dict[str, Any]) -> None:
        self.folder = os.path.realpath(settings["folder"])
        self.locked, self.cap_bytes = settings["locked"], settings["scratch_bytes"]
        self.tree, self.views, self.temp = (os.path.join(self.folder, name) for name in ("tree", "views", "tmp"))
        self.allowed_programs, self.allowed_hosts, self.allowed_libraries = (
            settings[f"allowed_{kind}"] for kind in ("programs", "hosts", "libraries")
        )
        with real.open_file(os.path.join(self.folder, "table"), "r+b") as file:
            self.table = mmap.mmap(file.fileno(), 0)
        self._slots = len(self.table) - LAYOUT.stop
        for place in settings["places"]:
            path, is_allowed = os.path.realpath(place["path"]), place["kind"] == "allowed"
            if is_allowed or real.status(path):
                self.places.setdefault(os.path.normcase(path), place["kind"])
            if is_allowed and place["missing"]:
                self.placeholders.add(path)
                self.mark(os.path.basename(path))

    def draft(self, content: bytes = b"") -> str:
        """A file to fill and then move into place, so that no other process sees half of it."""
        path = os.path.join(self.folder, f"draft-{os.getpid()}-{get_ident()}")
        with real.open_file(path, "wb") as file:
            file.write(content)
        return path

    def slot(self, name: str) -> int:
        # Lower case, because Windows and macOS ignore case.
        return LAYOUT.stop + crc32(name.lower().encode("utf-8", "surrogatepass")) % self._slots

    def mark(self, name: str) -> None:
        """Tell every process that paths with this name need a look at the overlay. A false hit only costs time."""
        self.table[self.slot(name)] = self.table[OVERLAY_USED] = 1

    def note_new_layout(self) -> None:
        """Tell every process to resolve folders afresh."""
        self.table[LAYOUT] = os.urandom(8)

    def own_marker(self, path: str, status: os.stat_result) -> str:
        """The file that says that this run made something real."""
        # By inode, so that files stay ours when their folder is renamed. Some mounts have no inode numbers.
        name = os.path.basename(path) if status.st_ino else path
        return os.path.join(self.folder, "own", f"{status.st_dev}-{status.st_ino}-{crc32(os.fsencode(name))}")

    def report(self, action: messages.GuardAction, path: str) -> None:
        paths = self._reported.setdefault(action, set())
        if len(paths) < _MAX_REPORTS and path not in paths and "__pycache__" not in path and not path.startswith(_HEAP):
            paths.add(path)
            self.on_report(action, path)


state = State()
