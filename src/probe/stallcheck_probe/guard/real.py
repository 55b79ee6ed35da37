"""The file functions as they were before the guard replaced them.

The guard's own code uses only these: helpers such as `os.makedirs` would call back into the overlay.
"""

from __future__ import annotations

import io
import os
from stat import S_ISDIR

open_file = io.open
FileIO = io.FileIO
open_fd = os.open
stat = os.stat
lstat = os.lstat
readlink = os.readlink
listdir = os.listdir
scandir = os.scandir
mkdir = os.mkdir
rmdir = os.rmdir
unlink = os.unlink
replace = os.replace
link = os.link
symlink = os.symlink
chmod = os.chmod
utime = os.utime
chdir = os.chdir
getcwd = os.getcwd

NO_FOLLOW: int = getattr(os, "O_NOFOLLOW", 0)


def status(path: str) -> os.stat_result | None:
    try:
        return lstat(path)
    except OSError:
        return None


def is_folder(found: os.stat_result | None) -> bool:
    return found is not None and S_ISDIR(found.st_mode)


def make_folders(path: str) -> None:
    try:
        mkdir(path)
    except FileExistsError:
        pass
    except FileNotFoundError:
        if os.path.dirname(path) == path:
            raise
        make_folders(os.path.dirname(path))
        make_folders(path)


def touch(path: str) -> None:
    os.close(open_fd(path, os.O_WRONLY | os.O_CREAT, 0o666))


def remove_tree(path: str) -> None:
    found = status(path)
    if is_folder(found):
        for name in listdir(path):
            remove_tree(os.path.join(path, name))
        rmdir(path)
    elif found is not None:
        unlink(path)


def read(path: str) -> str | None:
    try:
        with FileIO(path) as file:
            return os.fsdecode(file.readall())
    except OSError:
        return None


def copy_file(source: str, target: str) -> None:
    with open_file(source, "rb") as reader, open_file(target, "wb") as writer:
        while block := reader.read(1 << 20):
            writer.write(block)
    found = stat(source)
    chmod(target, found.st_mode & 0o777)
    utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


def error(code: int, path: object) -> OSError:
    return OSError(code, os.strerror(code), path)
