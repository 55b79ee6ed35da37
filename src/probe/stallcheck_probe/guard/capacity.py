"""Keeps the diverted files within the size cap."""

from __future__ import annotations

import os
from contextlib import suppress

from . import overlay, real, state

# Emptying a configuration or state file frees little and breaks scripts that read it back, so these go last.
_SMALL_BYTES = 4096
# A count is spread over enough writes that each pays for about this many files.
_FILES_PER_WRITE = 32

_writes_until_count = 0
_free_bytes = 0
_last_written = ""


def make_room(writing: str) -> None:
    """Empty the oldest files until the mirror fits. The one being written is spared: the script may read it back."""
    global _writes_until_count, _free_bytes, _last_written
    last = real.status(_last_written)
    _last_written = writing
    _free_bytes -= last.st_size if last else 0
    _writes_until_count -= 1
    if _writes_until_count > 0 and _free_bytes > 0:
        return
    files = _files_in(state.tree)
    _free_bytes = state.cap_bytes - sum(status.st_size for _, status in files)
    _writes_until_count = len(files) // _FILES_PER_WRITE
    if _free_bytes >= 0:
        return
    # A tenth more than needed, or every further write would count again.
    wanted = state.cap_bytes // 10
    files.sort(key=lambda file: (file[1].st_size < _SMALL_BYTES, max(file[1].st_mtime_ns, file[1].st_ctime_ns)))
    for path, status in files:
        if _free_bytes >= (wanted if status.st_size >= _SMALL_BYTES else 0):
            break
        if status.st_size and path != writing:
            with suppress(OSError):
                # Not truncated: that would crash a process that has the file mapped.
                real.replace(state.draft(), path)
                _free_bytes += status.st_size


def _files_in(folder: str) -> list[tuple[str, os.stat_result]]:
    files = []
    # Other processes change the mirror meanwhile.
    with suppress(OSError), real.scandir(folder) as children:
        for child in children:
            if child.is_dir(follow_symlinks=False):
                files += _files_in(child.path) if child.name != overlay.NOTES else []
            elif child.is_file(follow_symlinks=False) and (status := real.status(child.path)):
                files.append((child.path, status))
    return files
