"""`open`, `os.open` and `io.FileIO` over the overlay. Reading is the hot path."""

from __future__ import annotations

import errno
import os
import sys
from typing import Any

from . import changes, overlay, real
from .state import state

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_FOLDER = getattr(os, "O_DIRECTORY", 0)
_UNNAMED = getattr(os, "O_TMPFILE", 0)

_guard = sys.modules[__name__.rpartition(".")[0]]


def is_path(file: object) -> bool:
    return isinstance(file, (str, bytes, os.PathLike))


def note_read(path: Any) -> None:
    if _guard.on_read is not None:
        _guard.on_read(path if type(path) is str else os.fsdecode(path))


def _open_for_reading(path: Any, flags: int, dir_fd: int | None = None) -> int:
    entry = overlay.find(path, not flags & real.NO_FOLLOW, dir_fd)
    if entry.status is None and not entry.is_device:
        raise real.error(errno.ENOENT, os.fspath(path))
    fd = real.open_fd(entry.location, flags)
    overlay.remember_folder(fd, entry)
    return fd


def _open_file_for_reading(path: object, flags: int) -> int:
    fd = overlay.open_diverted(path, flags)
    return _open_for_reading(path, flags) if fd is None else fd


def _opener(file: object, mode: str) -> Any:
    """An opener, rather than another path, leaves the file object the name that the script gave it."""
    if isinstance(file, int):
        return None
    if "r" in mode and "+" not in mode:
        if _guard.on_read is not None and is_path(file):
            note_read(file)
        return _open_file_for_reading if overlay.may_differ(file) else None
    return lambda path, flags: changes.open_for_writing(path, flags, 0o666, None, "b" not in mode)


def open_file(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    # The script's own opener ends in os.open, which is guarded.
    return real.open_file(file, mode, buffering, encoding, errors, newline, closefd, opener or _opener(file, mode))


def open_fd(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    if not flags & _WRITING:
        if not flags & _FOLDER and dir_fd is None:
            note_read(path)
        if overlay.may_differ(path, dir_fd):
            return _open_for_reading(path, flags, dir_fd)
        return real.open_fd(path, flags, mode, dir_fd=dir_fd)
    if _UNNAMED and flags & _UNNAMED == _UNNAMED:
        return real.open_fd(state.temp, flags, mode)
    return changes.open_for_writing(path, flags, mode, dir_fd, as_text=False)


class _AnyFileIO(type):
    """`open` still makes instances of the original class, and libraries test for them."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, real.FileIO) if cls is FileIO else super().__instancecheck__(instance)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, real.FileIO) if cls is FileIO else super().__subclasscheck__(other)


class FileIO(real.FileIO, metaclass=_AnyFileIO):  # type: ignore[metaclass]
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        super().__init__(file, mode, closefd, opener or _opener(file, mode + "b"))
