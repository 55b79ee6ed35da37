"""Decides whether a change may happen for real."""

from __future__ import annotations

import os
from binascii import crc32
from stat import S_ISDIR, S_ISLNK, S_ISREG

from . import real, state, zones

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .overlay import Entry

# Kinds of change. TEXT also covers folders, links and metadata, which hold no weights either.
TEXT, BINARY, DATABASE, CHECKPOINT, REMOVAL = range(5)

_CHECKPOINT_SUFFIXES = (".ckpt", ".pt", ".pth", ".pth.tar", ".safetensors")


def sealed() -> bool:
    return bool(state.table[state.SEALED])


def in_trainer() -> bool:
    return state.trainer_pid == os.getpid()


def is_real(entry: Entry, kind: int) -> bool:
    if entry.is_device:
        return True
    if not entry.is_plain:
        return False
    mode = entry.status.st_mode if entry.status else None
    if mode and not (S_ISREG(mode) or S_ISDIR(mode) or S_ISLNK(mode)) and kind != REMOVAL:
        return True  # A pipe or socket stores nothing.
    zone, root = zones.zone_of(entry.path)
    if zone == zones.PRIVATE:
        return True
    # Lightning serialises to memory and then writes plain bytes, so the name is the only sign.
    named_checkpoint = kind == BINARY and entry.name.lower().endswith(_CHECKPOINT_SUFFIXES)
    if zone == zones.GUARDED:
        # A database opens journals beside itself at each commit, which no swap of handles could follow.
        if sealed() or kind in (CHECKPOINT, DATABASE) or (named_checkpoint and state.has_weights):
            return False
        return entry.status is None or is_own(entry)
    if not sealed():
        return True
    if kind == CHECKPOINT or (kind == REMOVAL and entry.path == root):
        return False
    if not in_trainer():
        return True
    if zone == zones.COMPILE_CACHE:
        return not named_checkpoint
    if kind == REMOVAL:
        # Rotation would delete good checkpoints in favour of diverted ones.
        return is_own(entry)
    return kind == TEXT


def _own_marker(path: str, status: os.stat_result) -> str:
    # By inode, so that files stay ours when their folder is renamed. Some mounts have no inode numbers.
    name = os.path.basename(path) if status.st_ino else path
    return os.path.join(state.scratch, "own", f"{status.st_dev}-{status.st_ino}-{crc32(os.fsencode(name))}")


def is_own(entry: Entry) -> bool:
    """Whether this run made the entry."""
    if entry.status is None or not entry.is_plain:
        return False
    if real.status(_own_marker(entry.path, entry.status)):
        return True
    # A subprocess or C library may have filled a folder that the script made.
    return entry.status.st_mtime > state.launch_time and entry.parent is not None and is_own(entry.parent)


def claim(entry: Entry) -> None:
    """Record that the script has just made this for real. `entry` is from before the change."""
    if entry.is_device or (entry.status is not None and not is_own(entry)):
        return
    zone, _ = zones.zone_of(entry.path)
    status = real.status(entry.path)
    if status is None or zone in (zones.PRIVATE, zones.COMPILE_CACHE):
        return
    real.touch(_own_marker(entry.path, status))
    if zone == zones.GUARDED and not (entry.parent and is_own(entry.parent)):
        state.report("created", entry.path)
