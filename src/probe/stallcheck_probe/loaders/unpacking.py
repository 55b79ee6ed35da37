"""Counts the bytes that readers inflate or download, which the system's counters of file reads do not show."""

from __future__ import annotations

import math
import os
from types import CodeType, FrameType
from typing import Any

# The methods that return what they unpacked, by their class. Others, such as `GzipFile.read`, only pass it on.
_READERS = {
    "_GzipReader": ("read",),
    "DecompressReader": ("read",),
    "ZipExtFile": ("_read1",),
    "SocketIO": ("readinto",),
    "ParquetFile": ("read", "read_row_group", "read_row_groups"),
    "ParquetDataset": ("read",),
}
_METHODS = {method for methods in _READERS.values() for method in methods}
_HDF5_FILE = os.path.join("h5py", "_hl", "dataset.py")


class Unpacked:
    def __init__(self) -> None:
        self.bytes = 0
        self.video_frames = 0
        self._last_chunks: dict[str, list[range]] = {}

    @staticmethod
    def may_count(code: CodeType) -> bool:
        if code.co_filename.endswith(_HDF5_FILE):
            return code.co_name == "__getitem__"
        return code.co_name in _METHODS

    def note_return(self, frame: FrameType, result: Any) -> None:
        code, reader = frame.f_code, frame.f_locals.get("self")
        if result is None:
            return
        if code.co_filename.endswith(_HDF5_FILE):
            self.bytes += max(getattr(result, "nbytes", 0), self._chunk_bytes(reader, frame.f_locals["args"]))
        elif code.co_name not in _READERS.get(type(reader).__name__, ()):
            return
        elif isinstance(result, int):
            self.bytes += result
        else:
            self.bytes += result.nbytes if hasattr(result, "nbytes") else len(result)

    def note_native_call(self, function: Any) -> None:
        if function.__name__ in ("read", "grab") and type(function.__self__).__name__ == "VideoCapture":
            self.video_frames += 1

    def _chunk_bytes(self, array: Any, selection: Any) -> int:
        """HDF5 inflates every chunk that a selection touches, unless its cache holds it."""
        if not (array.chunks and array.compression):
            return 0
        selection = selection if isinstance(selection, tuple) else (selection,)
        if any(axis is Ellipsis for axis in selection):
            at = next(index for index, axis in enumerate(selection) if axis is Ellipsis)
            selection = (*selection[:at], *[slice(None)] * (array.ndim - len(selection) + 1), *selection[at + 1 :])
        selection = (*selection, *[slice(None)] * (array.ndim - len(selection)))
        touched = [_chunks_along(*axis) for axis in zip(selection, array.shape, array.chunks)]
        size = int(math.prod(map(len, touched)) * math.prod(array.chunks) * array.dtype.itemsize)
        cache = array.id.get_access_plist().get_chunk_cache()[1]
        previous, self._last_chunks[array.name] = self._last_chunks.get(array.name), touched
        is_cached = array.nbytes <= cache or (size <= cache and touched == previous)
        return 0 if is_cached else size


def _chunks_along(selected: Any, length: int, chunk: int) -> range:
    if isinstance(selected, slice):
        start, stop, _ = selected.indices(length)
        return range(start // chunk, -(-stop // chunk))
    try:
        first = int(selected) % length // chunk
    except (TypeError, ValueError):  # A list or a mask touches one at the least.
        first = 0
    return range(first, first + 1)
