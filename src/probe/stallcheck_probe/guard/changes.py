"""Carries out each kind of change, for real or in the overlay."""

from __future__ import annotations

import errno
import mmap
import os
import sys
from contextlib import suppress
from stat import S_IMODE, S_ISREG
from typing import Any, Callable

from ..hooks import Around
from . import overlay, policy, real
from .overlay import Entry
from .state import state
from .wrapping import Call, wrap

# Logs and indexes fit. A data set opened for update does not, and is still read from its own disk.
SMALL_FILE_BYTES = 64 << 20
# Where scratch is on that same disk, a copy changes little about reading.
_SAME_DISK_BYTES = 1 << 30
# Emptying a configuration or state file would free little, and break scripts that read it back.
_WORTH_EMPTYING_BYTES = 1 << 20

#: The large files that the model's process put in the mirror, oldest first.
_saved: dict[str, None] = {}

#: Files that were asked for update and opened only for reading, by device and inode.
_read_only: set[tuple[int, int]] = set()


def too_large_to_copy(entry: Entry) -> bool:
    if entry.is_diverted or entry.status is None:
        return False
    limit = _SAME_DISK_BYTES if entry.status.st_dev == real.stat(state.tree).st_dev else SMALL_FILE_BYTES
    return entry.status.st_size > min(limit, state.cap_bytes // 2)


def must_stay_read_only(entry: Entry) -> bool:
    """For a file that is opened for update."""
    if entry.status is None or policy.is_real(entry, policy.BINARY) or not too_large_to_copy(entry):
        return False
    if not _read_only:
        wrap(mmap, "mmap", _map_privately)
    if (entry.status.st_dev, entry.status.st_ino) not in _read_only:
        _read_only.add((entry.status.st_dev, entry.status.st_ino))
        # It shows beside the error, should the script go on to write.
        print(f"stallcheck: {entry.path} is too large to copy, so this run can only read it", file=sys.stderr)
    return True


def _map_privately(original: Around, /, *args: object, **kwargs: object) -> Any:
    try:
        return original(*args, **kwargs)
    except PermissionError:
        call = Call(original, args, kwargs)
        fd, length, offset = call.get(0, "fileno"), call.get(1, "length"), kwargs.get("offset", 0)
        if (os.fstat(fd).st_dev, os.fstat(fd).st_ino) not in _read_only:
            raise
        return original(fd, length, access=mmap.ACCESS_COPY, offset=offset)


def find_for_writing(path: Any, follow: bool = True, dir_fd: int | None = None) -> Entry:
    entry = overlay.find(path, follow, dir_fd)
    name = os.path.basename(os.fsdecode(path))
    if name != entry.name and not entry.is_device:
        state.mark(name)  # A link, which the script will read back by the same name.
    return entry


def divert(entry: Entry, keep_content: bool) -> str:
    """The path in the mirror to write in the entry's place."""
    if real.is_folder(entry.status):
        raise real.error(errno.EISDIR, entry.path)
    overlay.prepare(entry)
    if entry.status and not entry.is_diverted:
        _copy_into_mirror(entry, entry.status, keep_content)
    state.report("diverted", entry.path)
    _make_room(entry.mirror)
    return entry.mirror


def substitute(path: str, stand_in: str) -> None:
    """From now on the script reads `stand_in` where it asks for this file."""
    entry = find_for_writing(path)
    if entry.status and not entry.is_diverted:
        overlay.prepare(entry)
        _copy_into_mirror(entry, entry.status, keep_content=False, stand_in=stand_in)


def _copy_into_mirror(entry: Entry, status: os.stat_result, keep_content: bool, stand_in: str = "") -> None:
    draft = state.draft()
    if stand_in:
        real.copy_file(stand_in, draft)
    elif keep_content and too_large_to_copy(entry):
        with real.FileIO(draft, "w") as file:
            file.truncate(status.st_size)  # A hole, so that an append lands where it would.
    elif keep_content:
        real.copy_file(entry.source, draft)
    real.chmod(draft, S_IMODE(status.st_mode))
    try:
        real.link(draft, entry.mirror)  # Unlike a rename, it loses to another process that got there first.
    except FileExistsError:
        pass
    except OSError:  # The file system has no hard links.
        real.replace(draft, entry.mirror)
    real.remove_tree(draft)


def _make_room(writing: str) -> None:
    """Empty the oldest checkpoints beyond the cap. Data that the script made before its model is spared."""
    if not policy.holds_model():
        return
    last, state.last_saved = state.last_saved, writing
    if _size_of(last) < _WORTH_EMPTYING_BYTES:
        return
    _saved.pop(last, None)
    _saved[last] = None
    excess = sum(map(_size_of, list(_saved))) - state.cap_bytes
    for path in list(_saved):
        size = _size_of(path)
        if size and excess > 0 and path not in (writing, last):
            with suppress(OSError):
                real.replace(state.draft(), path)  # Truncating would crash a process that has it mapped.
                excess -= size
        if not _size_of(path):
            _saved.pop(path, None)


def _size_of(path: str) -> int:
    status = real.status(path)
    return status.st_size if status else 0


def open_for_writing(path: object, flags: int, mode: int, dir_fd: int | None, as_text: bool) -> int:
    exclusive = flags & os.O_EXCL and flags & os.O_CREAT
    if not exclusive and dir_fd is None and (fd := overlay.open_diverted(path, flags)) is not None:
        return fd
    entry = find_for_writing(path, not (exclusive or flags & real.NO_FOLLOW), dir_fd)
    if entry.status is None and not flags & os.O_CREAT and not entry.is_device:
        raise real.error(errno.ENOENT, path)
    if policy.is_real(entry, policy.TEXT if as_text else policy.kind_by_name(entry.name)) and _fits(entry, False):
        fd = real.open_fd(entry.path, flags & ~os.O_EXCL if entry.is_placeholder else flags, mode)
        policy.claim(entry)
        return fd
    if entry.status and (exclusive or entry.is_link):
        raise real.error(errno.EEXIST if exclusive else errno.ELOOP, path)
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND) and must_stay_read_only(entry):
        return real.open_fd(entry.source, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    return real.open_fd(divert(entry, keep_content=not flags & os.O_TRUNC), flags, mode)


def _fits(entry: Entry, as_folder: bool) -> bool:
    """The keeper guessed from its name whether a missing allowed path is a folder. After a wrong guess, divert."""
    if not entry.is_placeholder or real.is_folder(entry.source_status) == as_folder:
        return True
    overlay.set_source(entry, "")
    return False


def writable(path: object, kind: int, keep_content: bool = False) -> str:
    """The path that native code may write in place of this one."""
    entry = find_for_writing(path)
    if policy.is_real(entry, kind) and _fits(entry, False):
        if entry.status is None and entry.place != "private" and not entry.is_device:
            with suppress(OSError):  # Only what exists can be claimed.
                real.touch(entry.path)
            policy.claim(entry)
        return entry.path
    # The writer fails in its own way on a missing folder, or makes it.
    missing = entry
    while missing.parent and missing.parent.status is None:
        state.mark(missing.name)
        missing = missing.parent
    if missing is entry and not real.is_folder(entry.status):
        return divert(entry, keep_content)
    overlay.prepare(missing)
    return entry.mirror


def writable_folder(path: Any) -> str:
    """The same, for a folder that native code fills with files of its own naming."""
    os.makedirs(path, exist_ok=True)
    entry = find_for_writing(path)
    # In an allowed path too, unless the run made it: such a writer also deletes what it finds.
    if policy.is_real(entry, policy.BINARY) and policy.is_real(entry, policy.REMOVAL):
        return entry.path
    overlay.prepare(entry.child("part"))
    overlay.mark_redirected_folder(entry)
    state.report("diverted", entry.path)
    return entry.mirror


def create(entry: Entry, make: Callable[[str], None], may_be_real: bool = True) -> None:
    """Make a folder, link or pipe."""
    if entry.status:
        raise real.error(errno.EEXIST, entry.path)
    if may_be_real and policy.is_real(entry, policy.TEXT) and _fits(entry, True):
        if not entry.is_placeholder:
            make(entry.path)
        policy.claim(entry)
    else:
        overlay.prepare(entry)
        make(entry.mirror)
        state.report("diverted", entry.path)


def remove(entry: Entry, folder: bool) -> None:
    if entry.status is None:
        raise real.error(errno.ENOENT, entry.path)
    if real.is_folder(entry.status) != folder:
        raise real.error(errno.ENOTDIR if folder else errno.EISDIR, entry.path)
    if folder and overlay.list_names(entry):
        raise real.error(errno.ENOTEMPTY, entry.path)
    # A folder that only looks empty still holds files that were kept.
    if policy.is_real(entry, policy.REMOVAL) and not (folder and real.listdir(entry.path)):
        (real.rmdir if folder else real.unlink)(entry.path)
    else:
        _hide_source(entry)
    if entry.mirror_status:
        real.remove_tree(entry.mirror)
    if folder or entry.is_link:
        state.note_new_layout()


def _hide_source(entry: Entry) -> None:
    if entry.source_status:
        overlay.set_source(entry, "")
        if entry.is_link:
            overlay.mark_redirected_folder(entry)
        state.report("kept", entry.source)


def is_same(one: Entry, other: Entry) -> bool:
    return os.path.normcase(one.path) == os.path.normcase(other.path)


def rename(old: Entry, new: Entry) -> None:
    if old.status is None:
        raise real.error(errno.ENOENT, old.path)
    if is_same(old, new):
        if old.mirror_status and old.name != new.name:
            real.replace(old.mirror, new.mirror)
        return
    folder = real.is_folder(old.status)
    if os.path.normcase(new.path).startswith(os.path.normcase(old.path) + os.sep):
        raise real.error(errno.EINVAL if folder else errno.ENOTDIR, new.path)
    if new.status and real.is_folder(new.status) != folder:
        raise real.error(errno.ENOTDIR if folder else errno.EISDIR, new.path)
    if new.status and folder and overlay.list_names(new):
        raise real.error(errno.ENOTEMPTY, new.path)

    may_move, may_receive = policy.is_real(old, policy.REMOVAL), _may_receive(old, new)
    if may_move and may_receive and not new.is_place:
        _rename_for_real(old, new)
    elif may_receive and S_ISREG(old.status.st_mode) and (may_move or old.is_diverted) and _fits(new, False):
        real.copy_file(old.location, new.path)
        policy.claim(new)
        remove(old, folder=False)
    elif not may_move:
        _rename_in_overlay(old, new)
    elif folder:
        # Child by child, so that nothing of it stays on the real disk.
        if new.status is None:
            create(new, real.mkdir, may_be_real=new.is_placeholder)
        for name in overlay.list_names(old):
            rename(old.child(name), overlay.find(os.path.join(new.path, name), follow=False))
        remove(overlay.find(old.path), folder=True)
    else:
        _move_into_mirror(old, new)
    if folder or old.is_link or new.is_link:
        state.note_new_layout()


def _may_receive(old: Entry, new: Entry) -> bool:
    # What lies in a cache or an allowed path was judged when written. Anything else may be weights under any name.
    was_judged = old.is_plain and old.place != "private"
    kind = policy.TEXT if was_judged else policy.kind_by_name(new.name)
    return not (new.mirror_status or new.is_link) and policy.is_real(new, kind)


def _rename_for_real(old: Entry, new: Entry) -> None:
    was_own = policy.is_own(new)
    real.replace(old.path, new.path)
    policy.claim(new, was_own)
    if old.mirror_status and old.status:
        _move_mirror(old, new)
        state.mark(f"/{old.status.st_ino}")


def _move_into_mirror(old: Entry, new: Entry) -> None:
    """Take a file that the script may remove off the real disk."""
    overlay.prepare(new)
    try:
        real.replace(old.path, new.mirror)
    except OSError:  # Another file system.
        real.remove_tree(new.mirror)
        if old.is_link:
            real.symlink(real.readlink(old.path), new.mirror)
        else:
            real.copy_file(old.path, new.mirror)
        real.unlink(old.path)
    _arrived(old, new)


def _rename_in_overlay(old: Entry, new: Entry) -> None:
    overlay.prepare(new)
    if old.mirror_status:
        _move_mirror(old, new)
    else:
        real.remove_tree(new.mirror)
    source = old.source if old.source_status and not old.is_diverted else ""
    if source or new.source:
        overlay.set_source(new, source)
    _hide_source(old)
    # Below a folder of the mirror too, there may be files that native code wrote under unmarked names.
    if real.is_folder(old.status):
        overlay.mark_redirected_folder(old)
        overlay.mark_redirected_folder(new)
    _arrived(old, new)


def _move_mirror(old: Entry, new: Entry) -> None:
    overlay.prepare(new)
    if real.is_folder(new.mirror_status):
        real.remove_tree(new.mirror)
    real.replace(old.mirror, new.mirror)


def _arrived(old: Entry, new: Entry) -> None:
    if old.is_link or new.is_link:
        overlay.mark_redirected_folder(new)
    state.report("diverted", new.path)
    _make_room(new.mirror)


def hard_link(old: Entry, new: Entry) -> None:
    if old.status is None:
        raise real.error(errno.ENOENT, old.path)
    if new.status:
        raise real.error(errno.EEXIST, new.path)
    # A real link to an earlier file would be a way to change it.
    if policy.is_real(old, policy.REMOVAL):
        if _may_receive(old, new) and not new.is_place:
            create(new, lambda path: real.link(old.path, path))
        else:
            create(new, lambda path: real.copy_file(old.path, path), may_be_real=False)
    elif old.is_diverted:
        create(new, lambda path: real.link(old.mirror, path), may_be_real=False)
    else:
        overlay.set_source(new, old.source)
        state.report("diverted", new.path)


def metadata_target(entry: Entry) -> str | None:
    """Where to apply chmod, utime and the like. None where the change is dropped."""
    if entry.status is None:
        raise real.error(errno.ENOENT, entry.path)
    if policy.is_real(entry, policy.TEXT):
        return entry.path
    if not S_ISREG(entry.status.st_mode) or too_large_to_copy(entry):
        return None
    return divert(entry, keep_content=True)
