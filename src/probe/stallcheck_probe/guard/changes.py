"""Carries out each kind of change, for real or in the overlay."""

from __future__ import annotations

import errno
import os
from stat import S_ISLNK, S_ISREG

from . import capacity, overlay, policy, real, state, zones

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .overlay import Entry

# Logs and indexes fit. A data set opened for update does not, and is still read from its own disk.
_COPY_LIMIT_BYTES = 64 << 20

#: The real files that this process has opened for writing, by device and inode, with their path and kind of content.
written: dict[tuple[int, int], tuple[str, int]] = {}


def too_large_to_copy(entry: Entry) -> bool:
    limit = min(_COPY_LIMIT_BYTES, state.cap_bytes // 2)
    return not entry.is_diverted and entry.status is not None and entry.status.st_size > limit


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
        draft = state.draft()
        if keep_content and not too_large_to_copy(entry):
            real.copy_file(entry.source, draft)
        state.publish(draft, entry.mirror)
    state.report("diverted", entry.path)
    capacity.make_room(entry.mirror)
    return entry.mirror


def wrote_for_real(entry: Entry, kind: int) -> None:
    policy.claim(entry)
    status = real.status(entry.path)
    if status and S_ISREG(status.st_mode) and not entry.is_device:
        written[status.st_dev, status.st_ino] = (entry.path, kind)


def open_for_writing(path: Any, flags: int, mode: int, dir_fd: int | None, kind: int) -> int:
    exclusive = flags & os.O_EXCL and flags & os.O_CREAT
    entry = find_for_writing(path, not (exclusive or flags & getattr(os, "O_NOFOLLOW", 0)), dir_fd)
    if policy.is_real(entry, kind):
        fd = real.open_fd(entry.path, flags, mode)
        wrote_for_real(entry, kind)
        return fd
    if entry.status is None and not flags & os.O_CREAT:
        raise real.error(errno.ENOENT, path)
    if entry.status and (exclusive or S_ISLNK(entry.status.st_mode)):
        raise real.error(errno.EEXIST if exclusive else errno.ELOOP, path)
    if too_large_to_copy(entry) and not flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
        return real.open_fd(entry.source, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    return real.open_fd(divert(entry, keep_content=not flags & os.O_TRUNC), flags, mode)


def write_natively(path: Any, kind: int, write: Callable[[Any], Any], keep_content: bool = False) -> Any:
    """Run a library's own writer on the path that it may have."""
    entry = find_for_writing(path)
    if policy.is_real(entry, kind):
        try:
            return write(path if overlay.working_folder is None and not overlay.may_differ(path) else entry.path)
        finally:
            wrote_for_real(entry, kind)
    result = write(divert(entry, keep_content))
    capacity.make_room(entry.mirror)
    return result


def create(entry: Entry, make: Callable[[str], None], may_be_real: bool = True) -> None:
    """Make a folder, link or pipe."""
    if entry.status:
        raise real.error(errno.EEXIST, entry.path)
    if may_be_real and policy.is_real(entry, policy.TEXT):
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


def _hide_source(entry: Entry) -> None:
    if entry.source_status:
        overlay.set_source(entry, "")
        if S_ISLNK(entry.source_status.st_mode):
            overlay.mark_redirected_folder(entry)
        state.report("kept", entry.source)


def rename(old: Entry, new: Entry) -> None:
    if old.status is None:
        raise real.error(errno.ENOENT, old.path)
    if old.path == new.path:
        return
    folder = real.is_folder(old.status)
    if zones.contains(old.path, new.path):
        raise real.error(errno.EINVAL, new.path)
    if new.status and real.is_folder(new.status) != folder:
        raise real.error(errno.ENOTDIR if folder else errno.EISDIR, new.path)
    if new.status and folder and overlay.list_names(new):
        raise real.error(errno.ENOTEMPTY, new.path)

    if not policy.is_real(old, policy.REMOVAL):
        _rename_in_overlay(old, new)
    elif _may_receive(old, new):
        real.replace(old.path, new.path)
        policy.claim(new)
        if old.mirror_status:
            _move_mirror(old, new)
            state.mark(f"/{old.status.st_ino}")
    elif folder:
        # Child by child, so that nothing of it stays on the real disk.
        if new.status is None:
            create(new, real.mkdir, may_be_real=False)
        for name in overlay.list_names(old):
            rename(old.child(name), overlay.find(os.path.join(new.path, name), follow=False))
        remove(overlay.find(old.path), folder=True)
    else:
        move_into_mirror(old, new)


def _may_receive(old: Entry, new: Entry) -> bool:
    # What comes from the temporary folder may be a checkpoint under any name. Elsewhere it was judged when written.
    from_scratch = zones.zone_of(old.path)[0] == zones.PRIVATE
    kind = policy.BINARY if from_scratch or not zones.looks_like_text(old.name) else policy.TEXT
    if new.mirror_status or not policy.is_real(new, kind):
        return False
    return not (state.table[state.LOCKED] and zones.zone_of(new.path)[1] == new.path)


def move_into_mirror(old: Entry, new: Entry) -> None:
    """Take a file that the script may remove off the real disk."""
    overlay.prepare(new)
    try:
        real.replace(old.path, new.mirror)
    except OSError:  # Another file system.
        real.remove_tree(new.mirror)
        if old.status and S_ISLNK(old.status.st_mode):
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
    overlay.set_source(new, old.source if old.source_status and not old.is_diverted else "")
    _hide_source(old)
    if real.is_folder(old.status) and old.source_status:
        overlay.mark_redirected_folder(old)
        overlay.mark_redirected_folder(new)
    _arrived(old, new)


def _move_mirror(old: Entry, new: Entry) -> None:
    overlay.prepare(new)
    if real.is_folder(new.mirror_status):
        real.remove_tree(new.mirror)
    real.replace(old.mirror, new.mirror)


def _arrived(old: Entry, new: Entry) -> None:
    if old.status and S_ISLNK(old.status.st_mode):
        overlay.mark_redirected_folder(new)
    state.report("diverted", new.path)
    capacity.make_room(new.mirror)


def hard_link(old: Entry, new: Entry) -> None:
    if old.status is None:
        raise real.error(errno.ENOENT, old.path)
    if new.status:
        raise real.error(errno.EEXIST, new.path)
    # A real link to an older file would be a way to change it.
    disposable = policy.is_own(old) or zones.zone_of(old.path)[0] in (zones.PRIVATE, zones.COMPILE_CACHE)
    if disposable and policy.is_real(old, policy.REMOVAL):
        if _may_receive(old, new):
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
