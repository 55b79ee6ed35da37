"""Swaps descriptors that are already open on real files for scratch copies."""

from __future__ import annotations

import mmap
import os
import sys
from contextlib import suppress
from stat import S_ISREG

from . import changes, overlay, policy, real

_BINARY = getattr(os, "O_BINARY", 0)
_MAP_FIXED = 0x10
# Where descriptors cannot be listed.
_DESCRIPTORS_TO_TRY = 2048


def divert_all() -> None:
    """Divert every file that this process opened for real and may no longer write."""
    try:
        descriptors = [int(name) for name in real.listdir("/dev/fd")]
    except OSError:
        descriptors = list(range(_DESCRIPTORS_TO_TRY))
    for fd in descriptors:
        try:
            status = os.fstat(fd)
        except OSError:
            continue
        known = changes.written.get((status.st_dev, status.st_ino))
        if known:
            divert(fd, known[1])


def divert(fd: int, kind: int) -> None:
    status = os.fstat(fd)
    flags = _flags_of(fd)
    if not S_ISREG(status.st_mode) or not status.st_nlink or not flags & (os.O_WRONLY | os.O_RDWR):
        return
    try:
        path = overlay.path_of(fd)
    except OSError:
        path = changes.written.get((status.st_dev, status.st_ino), ("", kind))[0]
    if not path:
        return
    entry = overlay.find(path)
    if entry.mirror_status and os.path.samestat(entry.mirror_status, status):
        return
    if policy.is_real(entry, kind):
        return

    # Opened only to hold this checkpoint: an empty file left there would break the next resume.
    discard = kind == policy.CHECKPOINT and not status.st_size and policy.is_own(entry)
    discard = discard and policy.is_real(entry, policy.REMOVAL)
    read_only = changes.too_large_to_copy(entry) and flags & os.O_RDWR and not flags & os.O_APPEND
    if read_only:
        copy = real.open_fd(entry.source, os.O_RDONLY | _BINARY)
    else:
        copy = real.open_fd(changes.divert(entry, keep_content=True), flags | os.O_CREAT | _BINARY, 0o666)
    try:
        os.lseek(copy, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
        if flags & os.O_RDWR:
            _remap(entry.path, copy, shared=not read_only)
        os.dup2(copy, fd, inheritable=os.get_inheritable(fd))
    finally:
        os.close(copy)
    if discard:
        with suppress(OSError):
            real.unlink(entry.path)


def _flags_of(fd: int) -> int:
    if sys.platform == "win32":
        return os.O_RDWR
    else:
        import fcntl

        return fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR | os.O_APPEND)


def _remap(path: str, fd: int, shared: bool) -> None:
    """A shared mapping writes to its file without any descriptor, so map the copy in its place."""
    if sys.platform == "linux":
        import ctypes

        map_file = ctypes.CDLL(None).mmap
        map_file.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
        flags = _MAP_FIXED | (mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE)
        with real.open_file("/proc/self/maps", "rb") as maps:
            mappings = [line.rstrip(b"\n").split(None, 5) for line in maps]
        for span, access, offset, *_, name in mappings:
            if access == b"rw-s" and name == os.fsencode(path):
                start, end = (int(address, 16) for address in span.split(b"-"))
                map_file(start, end - start, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, int(offset, 16))
