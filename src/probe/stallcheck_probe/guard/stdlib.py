"""Puts the overlay behind the file functions of `os` and `io`, on which the rest of the standard library builds."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import sys
from stat import S_ISDIR, S_ISLNK, S_ISREG
from types import SimpleNamespace
from typing import Any, Callable

from ..hooks import Around
from . import changes, early_imports, listing, opening, overlay, policy, real
from .state import state
from .wrapping import Builtin, wrap

# Each with whether it follows a link by default.
_QUERIES = {
    "stat": True,
    "lstat": False,
    "access": True,
    "readlink": False,
    "statvfs": True,
    "getxattr": True,
    "listxattr": True,
}
_METADATA_CHANGES = {
    "chmod": True,
    "fchmod": True,
    "lchmod": False,
    "chown": True,
    "fchown": True,
    "lchown": False,
    "chflags": True,
    "lchflags": False,
    "utime": True,
    "setxattr": True,
    "removexattr": True,
}


def install() -> None:
    replacements: dict[str, Around] = {
        "open": opening.open_fd,
        "listdir": listing.listdir,
        "scandir": listing.scandir,
        "mkdir": _mkdir,
        "rmdir": _rmdir,
        "remove": _unlink,
        "unlink": _unlink,
        "rename": _rename,
        "replace": _rename_over,
        "link": _link,
        "symlink": _symlink,
        "truncate": _truncate,
        "chdir": _chdir,
        "fchdir": _chdir,
        "getcwd": _getcwd,
        "getcwdb": lambda: os.fsencode(_getcwd()),
    }
    for names, guard in ((_QUERIES, _query), (_METADATA_CHANGES, _metadata_change)):
        replacements.update({name: guard(getattr(os, name), names[name]) for name in names if hasattr(os, name)})
    replacements.update({name: _maker(getattr(os, name)) for name in ("mkfifo", "mknod") if hasattr(os, name)})

    replaced = dict(_replace(os, name, function) for name, function in replacements.items() if hasattr(os, name))
    replaced.update([_replace(io, "open", opening.open_file), _replace(io, "open_code", _query(io.open_code, True))])
    builtins.open = io.open
    io.FileIO = opening.FileIO  # type: ignore[misc]
    early_imports.rebind(replaced)
    _patch_importer(sys.modules["_frozen_importlib_external"])
    if os.name == "nt":
        _avoid_windows_shortcuts()
    if real.getcwd().startswith(state.tree):
        overlay.working_folder = overlay.find(".").path


def _replace(module: Any, name: str, function: Around) -> tuple[int, Builtin]:
    original = getattr(module, name)
    replacement = Builtin(function)
    functools.update_wrapper(replacement, original)
    replacement.__module__ = module.__name__
    setattr(module, name, replacement)
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in supported:
            supported.add(replacement)
    return id(original), replacement


def _patch_importer(importer: Any) -> None:
    """Lets a script import what it has written, and diverts bytecode like any other file."""

    def stat(path: str) -> os.stat_result:
        found = os.stat(path)
        # The importer lists a folder again only once its time has changed.
        is_merged = S_ISDIR(found.st_mode) and state.table[state.slot(f"/{found.st_ino}")]
        return (is_merged and overlay.find(path).mirror_status) or found

    def read(original: Callable[..., bytes], loader: object, path: str) -> bytes:
        return original(loader, overlay.find(path).location if overlay.may_differ(path) else path)

    def load_library(original: Around, loader: object, spec: Any) -> Any:
        if overlay.may_differ(spec.origin):
            spec.origin = overlay.find(spec.origin).location
        return original(loader, spec)

    guarded = {name: getattr(os, name) for name in ("getcwd", "listdir", "mkdir", "open", "replace", "unlink")}
    importer._os = SimpleNamespace(**{**vars(importer._os), **guarded, "stat": stat})
    wrap(importer.FileLoader, "get_data", read)
    wrap(importer.ExtensionFileLoader, "create_module", load_library)


def _avoid_windows_shortcuts() -> None:
    """On Windows these go straight to the system, past `os.stat` and `open`."""

    def check(name: str, follow: bool, test: Callable[[int], bool]) -> None:
        original = getattr(os.path, name)

        def replacement(path: object) -> bool:
            if not overlay.may_differ(path):
                return bool(original(path))
            status = overlay.find(path, follow).status
            return status is not None and test(status.st_mode)

        _replace(os.path, name, replacement)

    def final_name(original: Callable[[Any], Any], path: object) -> Any:
        entry = overlay.find(path) if isinstance(path, str) and overlay.may_differ(path) else None
        return entry.path if entry and entry.status and not entry.is_plain else original(path)

    check("exists", True, bool)
    check("lexists", False, bool)
    check("isdir", True, S_ISDIR)
    check("isfile", True, S_ISREG)
    check("islink", False, S_ISLNK)
    wrap(os.path, "_getfinalpathname", final_name)
    _replace(sys.modules["nt"], "_getdiskusage", _query(sys.modules["nt"]._getdiskusage, True))
    vars(__import__("_winapi")).pop("CopyFile2", None)


def _query(original: Around, follows: bool) -> Around:
    may_differ = overlay.may_differ

    def query(path: Any, *args: object, **kwargs: Any) -> Any:
        if not may_differ(path, kwargs.get("dir_fd")):
            return original(path, *args, **kwargs)
        location = overlay.locate(path, kwargs.get("follow_symlinks", follows), kwargs.pop("dir_fd", None))
        try:
            return original(os.fsencode(location) if isinstance(path, bytes) else location, *args, **kwargs)
        except OSError as error:
            error.filename = os.fspath(path)
            raise

    return query


def _metadata_change(original: Around, follows: bool) -> Around:
    def change(path: Any, *args: object, **kwargs: Any) -> None:
        if not isinstance(path, int):
            entry = changes.find_for_writing(path, kwargs.get("follow_symlinks", follows), kwargs.pop("dir_fd", None))
            target = changes.metadata_target(entry)
            if target is not None:
                original(target, *args, **kwargs)
        elif _may_change_descriptor(path):
            original(path, *args, **kwargs)

    return change


def _may_change_descriptor(fd: int) -> bool:
    """One opened only for reading is enough to change an older file's metadata."""
    try:
        entry = overlay.find(overlay.path_of(fd))
    except OSError:
        return True
    if entry.source_status is None and entry.source:
        return True  # Nothing real has this name.
    in_mirror = entry.mirror_status is not None and os.path.samestat(entry.mirror_status, os.fstat(fd))
    return in_mirror or policy.is_real(entry, policy.TEXT)


def _maker(original: Callable[..., None]) -> Callable[..., None]:
    def make(path: Any, *args: object, dir_fd: int | None = None, **kwargs: object) -> None:
        if dir_fd is None and path and real.is_folder(overlay.find_folder(path).status):
            raise real.error(errno.EEXIST, os.fspath(path))
        changes.create(overlay.find(path, False, dir_fd), lambda target: original(target, *args, **kwargs))

    return make


_mkdir = _maker(real.mkdir)


def _rmdir(path: object, *, dir_fd: int | None = None) -> None:
    changes.remove(overlay.find(path, False, dir_fd), folder=True)


def _unlink(path: object, *, dir_fd: int | None = None) -> None:
    changes.remove(overlay.find(path, False, dir_fd), folder=False)


def _rename(src: object, dst: object, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    old, new = overlay.find(src, False, src_dir_fd), overlay.find(dst, False, dst_dir_fd)
    if os.name == "nt" and old.status and new.status and not changes.is_same(old, new):
        raise real.error(errno.EEXIST, new.path)
    changes.rename(old, new)


def _rename_over(src: object, dst: object, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    old, new = overlay.find(src, False, src_dir_fd), overlay.find(dst, False, dst_dir_fd)
    if os.name == "nt" and old.status and real.is_folder(new.status) and not changes.is_same(old, new):
        raise real.error(errno.EACCES, new.path)
    changes.rename(old, new)


def _link(
    src: object,
    dst: object,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    changes.hard_link(overlay.find(src, follow_symlinks, src_dir_fd), overlay.find(dst, False, dst_dir_fd))


def _symlink(src: Any, dst: object, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
    link = overlay.find(dst, False, dir_fd)
    target = overlay.find(os.path.join(os.path.dirname(link.path), os.fsdecode(src)), follow=False)
    # A real link to a diverted file would be left dangling.
    changes.create(link, lambda path: real.symlink(src, path, target_is_directory), may_be_real=target.is_plain)
    if not (target.status and S_ISREG(target.status.st_mode)) and real.status(link.mirror):
        overlay.mark_redirected_folder(link)


def _truncate(path: object, length: int) -> None:
    if isinstance(path, int):
        os.ftruncate(path, length)
        return
    fd = opening.open_fd(path, os.O_WRONLY)
    try:
        os.ftruncate(fd, length)
    finally:
        os.close(fd)


def _chdir(path: object) -> None:
    entry = overlay.find(overlay.path_of(path) if isinstance(path, int) else path)
    if entry.status is None:
        raise real.error(errno.ENOENT, path)
    real.chdir(entry.location)
    overlay.working_folder = None if entry.is_plain else entry.path


def _getcwd() -> str:
    return overlay.working_folder or real.getcwd()
