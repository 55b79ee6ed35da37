"""The kernel's backstop against writers that Python does not see. See landlock(7)."""

from __future__ import annotations

import os
import struct
import sys

from . import real

# The same numbers on every architecture that PyTorch runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_ALL_THREADS = 1 << 3
_NO_NEW_PRIVILEGES = 38

_WRITE_FILE, _REMOVE_FOLDER, _REMOVE_FILE, _MAKE_FOLDER, _MAKE_FILE, _MAKE_LINK, _MOVE, _TRUNCATE = (
    1 << bit for bit in (1, 4, 5, 7, 8, 12, 13, 14)
)
# Device nodes, sockets and ioctl are left unrestricted, for CUDA and NCCL.
_CHANGES = _WRITE_FILE | _REMOVE_FOLDER | _REMOVE_FILE | _MAKE_FOLDER | _MAKE_FILE | _MAKE_LINK | _MOVE | _TRUNCATE


def version() -> int:
    """Zero where Landlock is absent or unusable: version 1 refuses every move between folders."""
    if sys.platform != "linux":
        return 0
    try:
        found = _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except ImportError:  # A Python built without ctypes.
        return 0
    return found if found >= 2 else 0


def restrict(writable: list[str]) -> bool:
    """Confine the writes of this process and its future children, for good."""
    handled = _CHANGES if version() >= 3 else _CHANGES & ~_TRUNCATE
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("=Q", handled), 8, 0)
    if ruleset < 0:
        return False
    try:
        # Without the private folder, which comes first, the overlay itself would stop working.
        if not _grant(ruleset, writable[0], handled):
            return False
        for path in (*writable[1:], "/dev/shm"):
            _grant(ruleset, path, handled)
        for path in ("/dev", "/proc", "/sys"):
            _grant(ruleset, path, handled & (_WRITE_FILE | _TRUNCATE))
        if _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0) != 0:
            return False
        # Older kernels restrict only the calling thread.
        return any(_call("syscall", _RESTRICT_SELF, ruleset, flags) == 0 for flags in (_ALL_THREADS, 0))
    finally:
        os.close(ruleset)


def _grant(ruleset: int, path: str, rights: int) -> bool:
    try:
        fd = real.open_fd(path, getattr(os, "O_PATH", 0))
    except OSError:
        return False
    try:
        if not real.is_folder(os.fstat(fd)):
            rights &= _WRITE_FILE | _TRUNCATE
        return _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0) == 0
    finally:
        os.close(fd)


def _call(function: str, *args: int | bytes) -> int:
    import ctypes

    return int(ctypes.CDLL(None)[function](*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)))
