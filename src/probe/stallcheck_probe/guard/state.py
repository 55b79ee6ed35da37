"""What the processes of a run share through the scratch folder, and what each keeps for itself."""

from __future__ import annotations

import mmap
import os
from _thread import get_ident
from binascii import crc32

from . import real

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The first bytes of the shared table are flags.
SEALED, LOCKED, OVERLAY_USED, FOLDER_REDIRECTED = range(4)
_FLAG_COUNT = 4
# Sparse, so it costs little. With 40,000 diverted names, 1% of other reads take the slow path.
_SLOTS = 1 << 22
# For each action, so that a long download cannot crowd out a kept checkpoint.
_MAX_REPORTS = 100

scratch = ""
tree = ""
temp = ""
launch_folder = ""
launch_time = 0.0
cap_bytes = 0
trainer_pid = 0
#: This process has built an optimizer or serialised weights.
has_weights = False
table: mmap.mmap

_report: Callable[[str, str], None]
_reported: dict[str, set[str]] = {}


def attach(folder: str, cap: int, reporter: Callable[[str, str], None]) -> None:
    global scratch, tree, temp, launch_folder, launch_time, cap_bytes, table, _report
    scratch, cap_bytes, _report = os.path.realpath(folder), cap, reporter
    tree, temp = os.path.join(scratch, "tree"), os.path.join(scratch, "tmp")
    for path in (tree, temp, os.path.join(scratch, "own")):
        real.make_folders(path)

    launch = os.path.join(scratch, "launch")
    if real.status(launch) is None:
        publish(draft(os.fsencode(real.getcwd())), launch)
    launch_folder, launch_time = read(launch) or "", real.stat(launch).st_mtime

    with real.open_file(os.path.join(scratch, "table"), "a+b") as file:
        if file.tell() < _FLAG_COUNT + _SLOTS:
            file.truncate(_FLAG_COUNT + _SLOTS)
        table = mmap.mmap(file.fileno(), _FLAG_COUNT + _SLOTS)


def draft(content: bytes = b"") -> str:
    """A file to fill and then move into place, so that no other process sees half of it."""
    path = os.path.join(scratch, f"draft-{os.getpid()}-{get_ident()}")
    with real.open_file(path, "wb") as file:
        file.write(content)
    return path


def publish(drafted: str, path: str) -> None:
    """Move a draft into place unless another process got there first."""
    try:
        real.link(drafted, path)
    except FileExistsError:
        pass
    except OSError:  # The file system has no hard links.
        real.replace(drafted, path)
        return
    real.unlink(drafted)


def read(path: str) -> str | None:
    try:
        with real.FileIO(path) as file:
            return os.fsdecode(file.readall())
    except OSError:
        return None


def raise_flag(flag: int) -> None:
    table[flag] = 1


def slot(name: str) -> int:
    # Lower case, because Windows and macOS ignore case.
    return _FLAG_COUNT + crc32(name.lower().encode("utf-8", "surrogatepass")) % _SLOTS


def mark(name: str) -> None:
    """Tell every process that paths with this name need a look at the overlay. A false hit only costs time."""
    table[slot(name)] = table[OVERLAY_USED] = 1


def report(action: str, path: str) -> None:
    paths = _reported.setdefault(action, set())
    if len(paths) < _MAX_REPORTS and not any(path in seen for seen in list(_reported.values())):
        paths.add(path)
        _report(action, path)
