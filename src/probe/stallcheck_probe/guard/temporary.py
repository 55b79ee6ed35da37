"""Keeps temporary files and shared memory real, since sockets, compilers and workers need them, but removable."""

from __future__ import annotations

import os
import sys
from types import ModuleType
from typing import Any, Callable

from ..hooks import Around
from ..imports import after_import
from . import real
from .state import state
from .wrapping import Call, wrap, wrap_on_import

# The limit on macOS; Linux allows four more.
_MAX_SOCKET_PATH = 103


def install() -> None:
    after_import("tempfile", _patch_tempfile)
    wrap_on_import("multiprocessing.connection", "arbitrary_address", _socket_address)
    after_import("_posixshmem", _patch_shared_memory)
    wrap_on_import("multiprocessing.resource_tracker", "register", _note_semaphore)


def _journal_entry(name: str) -> str:
    """The keeper removes each segment that has one."""
    return os.path.join(state.folder, "segments", name.lstrip("/"))


def _note_semaphore(original: Callable[[str, str], None], name: str, kind: str) -> None:
    if kind == "semaphore":
        real.touch(_journal_entry("sem." + name.lstrip("/")))
    original(name, kind)


def _patch_shared_memory(module: ModuleType) -> None:
    def file_of_earlier(name: str) -> str | None:
        """Linux shows a segment as a file, so one that is not ours can be guarded like any other."""
        path = "/dev/shm/" + name.lstrip("/")
        is_earlier = sys.platform == "linux" and real.status(path) and not real.status(_journal_entry(name))
        return path if is_earlier else None

    def open_segment(original: Callable[..., int], path: str, flags: int, mode: int = 0o777) -> int:
        if file := file_of_earlier(path):
            return os.open(file, flags, mode)
        fd = original(path, flags, mode)
        if flags & os.O_CREAT and (flags & os.O_EXCL or sys.platform == "linux"):
            real.touch(_journal_entry(path))
        return fd

    def unlink_segment(original: Callable[[str], None], path: str) -> None:
        if file := file_of_earlier(path):
            os.unlink(file)
        elif real.status(_journal_entry(path)):
            original(path)
            real.remove_tree(_journal_entry(path))

    wrap(module, "shm_open", open_segment)
    wrap(module, "shm_unlink", unlink_segment)


def _socket_address(original: Callable[[str], Any], family: str) -> Any:
    """Scratch lies deeper than the usual folder, and a loader whose socket path is too long hangs."""
    import tempfile

    address = original(family)
    if family == "AF_UNIX":
        for folder in (state.folder, tempfile.gettempdir()):
            if len(os.fsencode(address)) > _MAX_SOCKET_PATH:
                address = os.path.join(folder, os.urandom(6).hex())
    return address


def _patch_tempfile(tempfile: ModuleType) -> None:
    def default_folder(original: Callable[..., str], *args: Any) -> str:
        # The original tries each folder with a file, which the overlay would let succeed anywhere.
        for folder in args[0] if args and args[0] else tempfile._candidate_tempdir_list():
            if os.path.isdir(folder) and os.access(folder, os.W_OK):
                return str(os.path.abspath(folder))
        return original(*args)

    def parameters(original: Around, *args: object) -> Any:
        prefix, suffix, folder, kind = original(*args)
        if os.fsdecode(folder) == tempfile.gettempdir():
            folder = os.fsencode(state.temp) if kind is bytes else state.temp
        return prefix, suffix, folder, kind

    def name_only(original: Callable[..., str], *args: object, **kwargs: object) -> Any:
        call = Call(original, args, kwargs)
        return call.set(2, "dir", call.get(2, "dir") or state.temp).run()

    wrap(tempfile, "_get_default_tempdir", default_folder)
    wrap(tempfile, "_sanitize_params", parameters)
    wrap(tempfile, "mktemp", name_only)
