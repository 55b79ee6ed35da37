"""The positions of this process's open files. A forked worker shares them, whichever library opened the file."""

from __future__ import annotations

import contextlib
import os
import stat
import sys

_MAX_DESCRIPTORS = 1024


def of_files_being_read() -> dict[tuple[int, int], int]:
    """By descriptor and inode."""
    found = {}
    if sys.platform != "win32":
        import fcntl

        for descriptor in range(3, _MAX_DESCRIPTORS):
            with contextlib.suppress(OSError):
                status = os.fstat(descriptor)
                if (
                    stat.S_ISREG(status.st_mode)
                    and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
                ):
                    found[descriptor, status.st_ino] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return found


def moved_since(before: dict[tuple[int, int], int]) -> list[str]:
    """The names of those files."""
    moved = (key[0] for key, offset in of_files_being_read().items() if before.get(key, offset) != offset)
    return [_name(descriptor) for descriptor in moved]


def _name(descriptor: int) -> str:
    with contextlib.suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}"))
    return "an open file"
