"""The script's view of the file system: the real one, with a mirror in scratch laid over it.

The mirror holds diverted files under their absolute paths. A mirror folder may also hold notes, one for each name,
that say which real path stands behind that name: none after a deletion, another after a rename. Notes move with
their folder, so renaming a tree of any size copies nothing.
"""

from __future__ import annotations

import errno
import functools
import os
import sys
from binascii import crc32
from stat import S_ISLNK, S_ISREG
from typing import Any

from . import real, windows_paths
from .state import FOLDER_REDIRECTED, LAYOUT, OVERLAY_USED, state

NOTES = ".stallcheck-notes"
_WINDOWS = os.name == "nt"
_MAX_LINKS = 40
_MAX_KNOWN_FOLDERS = 4096
_FIRST_FOLDER = real.getcwd()

#: The working folder, while that is one which only the overlay has.
working_folder: str | None = None
_open_folders: dict[int, tuple[str, os.stat_result]] = {}


class Entry:
    """One path as the script sees it."""

    def __init__(self, name: str, parent: Entry | None) -> None:
        self.name, self.parent = name, parent
        self.mirror_status: os.stat_result | None = None
        if parent is None:
            #: Absolute, with links resolved.
            self.path: str = name
            #: The real path behind this one; empty if there is none.
            self.source: str = name
            drive = "".join(letter if letter.isalnum() else "_" for letter in os.path.splitdrive(name)[0])
            self.mirror: str = os.path.join(state.tree, drive) if drive else state.tree
            self.is_device: bool = _WINDOWS and windows_paths.is_device(name)
            self.mirror_status = None if self.is_device else real.status(self.mirror)
        else:
            self.path = parent.path.rstrip(os.sep) + os.sep + name
            self.mirror = parent.mirror + os.sep + name
            self.is_device = parent.is_device or (parent.path in ("/dev", "/proc", "/sys") and name != "shm")
            has_source = self.is_device or real.is_folder(parent.source_status)
            self.source = parent.source.rstrip(os.sep) + os.sep + name if has_source else ""
            if parent.mirror_status:
                self.mirror_status = real.status(self.mirror)
                note = real.read(self.note) if state.table[state.slot(name)] else None
                if note is not None:
                    self.source = note
        #: The kind of the innermost place that holds it; empty where everything is diverted.
        self.place: str = state.places.get(os.path.normcase(self.path)) or (parent.place if parent else "")
        self.source_status: os.stat_result | None = real.status(self.source) if self.source else None
        # A mirror folder over a real one only holds its children.
        merged = real.is_folder(self.mirror_status) and real.is_folder(self.source_status)
        self.is_diverted = self.mirror_status is not None and not merged
        self.status = self.mirror_status if self.is_diverted else self.source_status
        self.is_placeholder = self.path in state.placeholders and self._is_untouched()
        if self.is_placeholder:
            self.status = None

    def _is_untouched(self) -> bool:
        if self.status is None or self.mirror_status or real.status(state.own_marker(self.path, self.status)):
            return False
        return not (real.listdir(self.source) if real.is_folder(self.status) else self.status.st_size)

    @property
    def note(self) -> str:
        return f"{self.mirror[: -len(self.name)]}{NOTES}{os.sep}{self.name}"

    @property
    def location(self) -> str:
        """Where the content is. For a deleted path, a place where nothing is."""
        return self.source if self.source and not (self.is_diverted or self.is_placeholder) else self.mirror

    @property
    def is_plain(self) -> bool:
        """The overlay makes no difference here."""
        return self.source == self.path and not self.is_diverted

    @property
    def is_link(self) -> bool:
        return self.status is not None and S_ISLNK(self.status.st_mode)

    @property
    def is_place(self) -> bool:
        """It is the place itself, which the kernel lets nobody remove or replace."""
        return os.path.normcase(self.path) in state.places

    def child(self, name: str) -> Entry:
        return Entry(name, self)


def may_differ(path: Any, dir_fd: int | None = None) -> bool:
    """Whether the overlay might affect this path. On every read, so it makes no system call."""
    table = state.table
    if not table[OVERLAY_USED]:
        return False
    if type(path) is not str:
        try:
            path = os.fsdecode(path)
        except TypeError:  # A descriptor, or a mistake for the real function to name.
            return False
    if path.startswith(state.views):
        return False
    if _WINDOWS:
        path = path.replace("\\", "/")
    name = path.rstrip("/").rpartition("/")[2]
    if table[state.slot(name)] or working_folder is not None or name in (".", ".."):
        return bool(path)
    if table[FOLDER_REDIRECTED]:
        return dir_fd is not None or _passes_redirected_folder(path[: -len(name) - 1], table[LAYOUT])
    return False


@functools.lru_cache(_MAX_KNOWN_FOLDERS)
def _passes_redirected_folder(folder: str, layout: bytes) -> bool:
    return any(state.table[state.slot(part + "/")] for part in folder.split("/"))


def listing_may_differ(path: Any) -> bool:
    if not state.table[OVERLAY_USED]:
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
    return _resolve(_absolute(text if dir_fd is None else os.path.join(path_of(dir_fd), text)), follow, _MAX_LINKS)


def _absolute(path: str) -> str:
    if _WINDOWS:
        return windows_paths.plain(os.path.abspath(os.path.join(working_folder or "", windows_paths.plain(path))))
    if path[:1] != "/":
        path = f"{working_folder or real.getcwd()}/{path}"
    # What a library was given in place of the script's path, or the working folder of a child process.
    return path[len(state.tree) :] or "/" if path.startswith(state.tree) else path


def _resolve(path: str, follow: bool, links_left: int) -> Entry:
    head, name = os.path.split(path)
    if head == path:
        return Entry(path if _WINDOWS else "/", None)
    if name in ("", "."):
        return _resolve(head, follow or name == ".", links_left)
    folder = _folder(head, links_left)
    if name == "..":
        return _resolve((folder.parent or folder).path, True, links_left)
    entry = folder.child(name)
    if not (follow and entry.is_link) or entry.is_device:
        return entry
    if not links_left:
        raise real.error(errno.ELOOP, path)
    return _resolve(_absolute(os.path.join(folder.path, real.readlink(entry.location))), True, links_left - 1)


def _folder(path: str, links_left: int = _MAX_LINKS) -> Entry:
    known: dict[str, Entry]
    layout, known = state.known_folders
    if layout != state.table[LAYOUT] or len(known) > _MAX_KNOWN_FOLDERS:
        layout, known = state.known_folders = (state.table[LAYOUT], {})
    folder = known.get(path)
    if folder is None:
        folder = _resolve(path, True, links_left)
        # Junctions, short names and substituted drives.
        if _WINDOWS and folder.is_plain and folder.status and (final := os.path.realpath(path)) != folder.path:
            folder = _resolve(final, True, links_left) if final != path else folder
        if real.is_folder(folder.status):
            known[path] = folder
    return folder


def _in_mirror(path: Any) -> str:
    """Where this name would be if it is diverted, from the known folders alone. Empty if that takes a proper look."""
    head, _, name = _absolute(os.fsdecode(path)).rpartition(os.sep)
    folder = _folder(head + os.sep if _WINDOWS or not head else head)
    return f"{folder.mirror}{os.sep}{name}" if folder.mirror_status and name not in ("", ".", "..") else ""


def open_diverted(path: object, flags: int) -> int | None:
    """A shortcut for a file that is in the mirror already, as when a data set logs each sample."""
    try:
        mirror = _in_mirror(path)
        if not mirror or (_WINDOWS and S_ISLNK(real.lstat(mirror).st_mode)):
            return None
        return real.open_fd(mirror, flags & ~os.O_CREAT | real.NO_FOLLOW)
    except OSError:
        return None


def find_folder(path: Any) -> Entry:
    """As `find`, and quick for a folder that was found before, as when a data set makes sure of its cache's."""
    return _folder(_absolute(os.fsdecode(path)))


def locate(path: object, follow: bool, dir_fd: int | None) -> str:
    """Where the content is, by a shortcut if there is one."""
    if dir_fd is None and (mirror := _in_mirror(path)) and (status := real.status(mirror)):
        if S_ISREG(status.st_mode):
            return mirror
        if real.is_folder(status):
            return find_folder(path).location
    return find(path, follow, dir_fd).location


def readable(entry: Entry) -> str:
    """A real path under which native code finds what the script sees."""
    is_folder = real.is_folder(entry.status)
    if not entry.status or (entry.is_plain and not entry.mirror_status) or (entry.is_diverted and not is_folder):
        return entry.location
    name = os.urandom(8).hex() if is_folder else str(crc32(os.fsencode(entry.source)))
    view = os.path.join(state.views, name, entry.name)
    try:
        real.make_folders(os.path.dirname(view))
        _build_view(entry, view)
    except FileExistsError:
        pass
    except OSError:  # Links need a privilege on Windows.
        return entry.location
    return view


def _build_view(entry: Entry, view: str) -> None:
    if real.is_folder(entry.mirror_status):
        real.mkdir(view)
        for name in list_names(entry):
            _build_view(entry.child(name), os.path.join(view, name))
    else:
        real.symlink(find(entry.path).location if entry.is_link else entry.location, view)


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


def changed_names(folder: Entry) -> dict[str, str]:
    """Each by its `normcase`, since Windows takes any spelling for the same name."""
    names = real.listdir(folder.mirror) if real.is_folder(folder.mirror_status) else []
    if NOTES in names:
        names.remove(NOTES)
        names[:0] = real.listdir(os.path.join(folder.mirror, NOTES))
    return {os.path.normcase(name): name for name in names}


def is_whole(mirror: str) -> bool:
    """Whether a folder of the mirror holds all that the script sees in it, with no file renamed into it."""
    with real.scandir(mirror) as children:
        folders = [child.path for child in children if child.is_dir(follow_symlinks=False)]
    notes = os.path.join(mirror, NOTES)
    if notes in folders and any(real.read(os.path.join(notes, name)) for name in real.listdir(notes)):
        return False
    return all(map(is_whole, folders))


def list_names(folder: Entry) -> list[str]:
    if not real.is_folder(folder.status):
        raise real.error(errno.ENOTDIR if folder.status else errno.ENOENT, folder.path)
    changed = changed_names(folder)
    names = real.listdir(folder.source) if real.is_folder(folder.source_status) else []
    untouched = []
    for name in names:
        key = os.path.normcase(name)
        if key not in changed:
            untouched.append(name)
        elif changed[key] != name and not real.status(folder.child(name).note):
            changed[key] = name  # A file that is written keeps the spelling that it had.
    return untouched + [name for name in sorted(changed.values()) if folder.child(name).status]


def prepare(entry: Entry) -> None:
    """Make room for the entry in the mirror, and make reads of it look there."""
    parent = entry.parent
    if parent is None or not real.is_folder(parent.status):
        raise real.error(errno.ENOTDIR if parent and parent.status else errno.ENOENT, entry.path)
    state.mark(entry.name)
    if not parent.mirror_status:
        real.make_folders(parent.mirror)
        state.note_new_layout()
    above: Entry | None = parent
    while above:
        if above.source_status:
            state.mark(f"/{above.source_status.st_ino}")
        above = None if above.mirror_status else above.parent
    for name in _links_near(entry):
        state.mark(name)


def _links_near(entry: Entry) -> dict[str, str]:
    """A link such as last.ckpt reaches a changed file under another name."""
    beside = _links_in(entry.parent.source) if entry.parent and entry.source_status else {}
    return {**_links_in(_FIRST_FOLDER), **_links_in(real.getcwd()), **beside}


@functools.cache
def _links_in(folder: str) -> dict[str, str]:
    """The real ones, each with where it points."""
    try:
        with real.scandir(folder) as children:
            names = [child.name for child in children if child.is_symlink()]
        targets = (os.path.join(folder, real.readlink(os.path.join(folder, name))) for name in names)
        return dict(zip(names, map(os.path.normpath, targets)))
    except OSError:
        return {}


def set_source(entry: Entry, source: str) -> None:
    prepare(entry)
    real.make_folders(os.path.dirname(entry.note))
    real.replace(state.draft(os.fsencode(source)), entry.note)


def mark_redirected_folder(entry: Entry) -> None:
    """Files below this name are somewhere else, whatever they are called."""
    state.mark(entry.name + "/")
    for name, target in _links_near(entry).items():
        if (target + os.sep).startswith(entry.path + os.sep):
            state.mark(name + "/")
    state.table[FOLDER_REDIRECTED] = 1
    state.note_new_layout()
