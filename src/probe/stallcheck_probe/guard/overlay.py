"""The script's view of the file system: the real one, with a mirror in scratch laid over it.

The mirror holds diverted files under their absolute paths. A mirror folder may also hold notes, one for each name,
that say which real path stands behind that name: none after a deletion, another after a rename. Notes move with
their folder, so renaming a tree of any size copies nothing.
"""

from __future__ import annotations

import errno
import os
import sys
from stat import S_ISLNK

from . import real, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NOTES = ".stallcheck-notes"
_WINDOWS = os.name == "nt"
_MAX_LINKS = 40

#: The working folder, while that is one which only the overlay has.
working_folder: str | None = None
_open_folders: dict[int, tuple[str, os.stat_result]] = {}
_scanned_for_links: set[str] = set()


class Entry:
    """One path as the script sees it."""

    def __init__(self, path: str, parent: Entry | None) -> None:
        #: Absolute, with links resolved.
        self.path = path
        self.parent = parent
        self.name = os.path.basename(path)
        self.is_device = False
        #: The real path behind this one; empty if there is none.
        self.source = path
        self.mirror_status: os.stat_result | None = None
        if parent is None:
            drive = "".join(letter if letter.isalnum() else "_" for letter in os.path.splitdrive(path)[0])
            self.mirror: str = os.path.join(state.tree, drive) if drive else state.tree
            self.mirror_status = real.status(self.mirror)
        else:
            self.mirror = parent.mirror + os.sep + self.name
            self.source = os.path.join(parent.source, self.name) if real.is_folder(parent.source_status) else ""
            if parent.mirror_status:
                self.mirror_status = real.status(self.mirror)
                note = state.read(self.note)
                if note is not None:
                    self.source = note
        self.source_status: os.stat_result | None = real.status(self.source) if self.source else None
        # A mirror folder over a real one only holds its children.
        merged = real.is_folder(self.mirror_status) and real.is_folder(self.source_status)
        self.is_diverted = self.mirror_status is not None and not merged
        self.status = self.mirror_status if self.is_diverted else self.source_status

    @property
    def note(self) -> str:
        return os.path.join(os.path.dirname(self.mirror), NOTES, self.name)

    @property
    def location(self) -> str:
        """Where the content is. For a deleted path, a place where nothing is."""
        return self.source if self.source and not self.is_diverted else self.mirror

    @property
    def is_plain(self) -> bool:
        """The overlay makes no difference here."""
        return self.source == self.path and not self.is_diverted

    def child(self, name: str) -> Entry:
        return Entry(os.path.join(self.path, name), self)


def may_differ(path: Any) -> bool:
    """Whether the overlay might affect this path. On every read, so it makes no system call."""
    table = state.table
    if not table[state.OVERLAY_USED]:
        return False
    if type(path) is not str:
        try:
            path = os.fsdecode(path)
        except TypeError:  # A descriptor, or a mistake for the real function to name.
            return False
    if _WINDOWS:
        path = path.replace("\\", "/")
    name = path.rstrip("/").rpartition("/")[2]
    if table[state.slot(name)] or working_folder is not None or name in (".", ".."):
        return bool(path)
    if table[state.FOLDER_REDIRECTED]:
        return any(table[state.slot(part + "/")] for part in path.split("/")[:-1])
    return False


def listing_may_differ(path: Any) -> bool:
    if not state.table[state.OVERLAY_USED]:
        return False
    if isinstance(path, int) or may_differ(path):
        return True
    try:  # By inode, since a link can give a folder any name.
        return bool(state.table[state.slot(f"/{real.stat(path).st_ino}")])
    except (OSError, TypeError, ValueError):
        return False


def find(path: Any, follow: bool = True, dir_fd: int | None = None) -> Entry:
    """Resolve a path as the kernel would, through real and diverted links alike."""
    text = os.fsdecode(path)
    if not text:
        raise real.error(errno.ENOENT, path)
    if not os.path.isabs(text):
        text = os.path.join((working_folder or real.getcwd()) if dir_fd is None else path_of(dir_fd), text)
    for _ in range(_MAX_LINKS):
        found = _walk(text, follow)
        if isinstance(found, Entry):
            return found
        text = found
    raise real.error(errno.ELOOP, path)


def _walk(path: str, follow: bool) -> Entry | str:
    """The entry, or the path to go on with after the first link."""
    if _WINDOWS:
        path = os.path.abspath(path)
        if path.startswith("\\\\.\\"):
            return _device(path)
        # Junctions, short names and substituted drives.
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    elif path.startswith(state.tree + "/"):
        path = path[len(state.tree) :]
    drive, rest = os.path.splitdrive(path)
    names = [name for name in rest.split(os.sep) if name not in ("", ".")]
    entry = Entry(drive + os.sep, None)
    for depth, name in enumerate(names, 1):
        if name == "..":
            entry = entry.parent or entry
            continue
        if entry.path in ("/proc", "/sys") or (entry.path == "/dev" and name != "shm"):
            return _device(os.path.join(entry.path, *names[depth - 1 :]))
        entry = entry.child(name)
        if entry.status and S_ISLNK(entry.status.st_mode) and (follow or depth < len(names)):
            return os.path.join(os.path.dirname(entry.path), real.readlink(entry.location), *names[depth:])
    return entry


def _device(path: str) -> Entry:
    entry = Entry(path, None)
    entry.is_device, entry.is_diverted, entry.status = True, False, entry.source_status
    return entry


def remember_folder(fd: int, entry: Entry) -> None:
    """A renamed folder's descriptor would otherwise give its old name."""
    if real.is_folder(entry.status):
        _open_folders[fd] = (entry.path, os.fstat(fd))


def path_of(fd: int) -> str:
    known = _open_folders.get(fd)
    if known and os.path.samestat(known[1], os.fstat(fd)):
        return known[0]
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    else:
        return real.readlink(f"/proc/self/fd/{fd}")


def changed_names(folder: Entry) -> set[str]:
    if not real.is_folder(folder.mirror_status):
        return set()
    names = set(real.listdir(folder.mirror))
    if NOTES in names:
        names.remove(NOTES)
        names.update(real.listdir(os.path.join(folder.mirror, NOTES)))
    return names


def list_names(folder: Entry) -> list[str]:
    if not real.is_folder(folder.status):
        raise real.error(errno.ENOTDIR if folder.status else errno.ENOENT, folder.path)
    changed = changed_names(folder)
    names = real.listdir(folder.source) if real.is_folder(folder.source_status) else []
    return [name for name in names if name not in changed] + [n for n in sorted(changed) if folder.child(n).status]


def prepare(entry: Entry) -> None:
    """Make room for the entry in the mirror, and make reads of it look there."""
    parent = entry.parent
    if parent is None or not real.is_folder(parent.status):
        raise real.error(errno.ENOTDIR if parent and parent.status else errno.ENOENT, entry.path)
    state.mark(entry.name)
    real.make_folders(parent.mirror)
    if parent.source_status:
        state.mark(f"/{parent.source_status.st_ino}")
        if entry.source_status:
            _mark_links_in(parent.source)
    _mark_links_in(state.launch_folder)


def _mark_links_in(folder: str) -> None:
    """A link such as last.ckpt reaches a changed file under another name."""
    if folder in _scanned_for_links:
        return
    _scanned_for_links.add(folder)
    try:
        with real.scandir(folder) as children:
            for child in children:
                if child.is_symlink():
                    state.mark(child.name)
    except OSError:
        return


def set_source(entry: Entry, source: str) -> None:
    prepare(entry)
    real.make_folders(os.path.dirname(entry.note))
    real.replace(state.draft(os.fsencode(source)), entry.note)


def mark_redirected_folder(entry: Entry) -> None:
    """Files below this name are somewhere else, whatever they are called."""
    state.mark(entry.name + "/")
    state.raise_flag(state.FOLDER_REDIRECTED)
