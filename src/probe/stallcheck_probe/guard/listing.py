"""`os.listdir` and `os.scandir` over the overlay."""

from __future__ import annotations

import os
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, Callable

from . import overlay, real


def _changed_folder(path: object) -> overlay.Entry | None:
    path = "." if path is None else path
    if not overlay.listing_may_differ(path):
        return None
    folder = overlay.find(overlay.path_of(path) if isinstance(path, int) else path)
    return None if folder.is_plain and not folder.mirror_status and overlay.working_folder is None else folder


def _spelled_like(path: Any, name: str) -> Any:
    return os.fsencode(name) if not isinstance(path, int) and isinstance(os.fspath(path or "."), bytes) else name


def listdir(path: Any = None) -> list[Any]:
    folder = _changed_folder(path)
    if folder is None:
        return real.listdir(path)
    return [_spelled_like(path, name) for name in overlay.list_names(folder)]


def scandir(path: Any = None) -> Any:
    folder = _changed_folder(path)
    if folder is None:
        return real.scandir(path)
    names = overlay.list_names(folder)
    untouched: dict[str, Any] = {}
    if folder.is_plain:
        # The real entries know their type without a system call each.
        try:
            with real.scandir(path) as children:
                untouched = {os.fsdecode(child.name): child for child in children if not child.is_symlink()}
        except OSError:  # Reached through a diverted link.
            untouched = {}
        changed = overlay.changed_names(folder)
        untouched = {name: child for name, child in untouched.items() if os.path.normcase(name) not in changed}
    return _Listing([untouched.get(name) or _DirEntry(path, folder, name) for name in names])


class _Listing:
    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class _DirEntry:
    def __init__(self, listed: Any, folder: overlay.Entry, name: str) -> None:
        self.name = _spelled_like(listed, name)
        self.path = self.name if isinstance(listed, int) else os.path.join(listed or ".", self.name)
        self._resolved = os.path.join(folder.path, name)

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return real.lstat(overlay.find(self._resolved, follow_symlinks).location)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def _is(self, test: Callable[[int], bool], follow: bool) -> bool:
        try:
            return test(self.stat(follow_symlinks=follow).st_mode)
        except FileNotFoundError:
            return False
