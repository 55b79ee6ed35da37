"""Guards data libraries that open files by themselves."""

from __future__ import annotations

import errno
import os
import sys
from contextlib import suppress

from ..imports import after_import
from . import changes, overlay, policy, real
from .opening import is_path, note_read
from .wrapping import Call, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def install() -> None:
    after_import("numpy", _patch_numpy)
    after_import("h5py", lambda h5py: wrap(h5py.File, "__init__", _open_hdf5))
    after_import("sqlite3", _patch_sqlite)
    after_import("lmdb", _patch_lmdb)
    after_import("tokenizers", _patch_tokenizers)
    after_import("cv2", _patch_opencv)


def readable(path: Any) -> Any:
    """The path under which native code finds what the script sees."""
    return overlay.find(path).location if overlay.may_differ(path) else path


def reader(position: int, name: str) -> Callable[..., Any]:
    def read(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = Call(original, args, kwargs)
        path = call.get(position, name)
        if is_path(path):
            note_read(path)
            call.set(position, name, readable(path))
        return call.run()

    return read


def _writer(position: int, name: str, kind: int) -> Callable[..., Any]:
    def write(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = Call(original, args, kwargs)
        path = call.get(position, name)
        if not is_path(path):
            return call.run()
        return changes.write_natively(path, kind, lambda target: call.set(position, name, target).run())

    return write


def _patch_tokenizers(tokenizers: Any) -> None:
    # Trainer saves the tokenizer into each checkpoint folder.
    wrap(tokenizers.Tokenizer, "save", _writer(1, "path", policy.TEXT))
    wrap(tokenizers.Tokenizer, "from_file", reader(0, "path"))
    tokenizers.Tokenizer.from_file = staticmethod(tokenizers.Tokenizer.from_file)


def _patch_opencv(cv2: Any) -> None:
    wrap(cv2, "imwrite", _writer(0, "filename", policy.BINARY))
    wrap(cv2, "imread", reader(0, "filename"))


def _patch_numpy(numpy: Any) -> None:
    wrap(numpy.memmap, "__new__", _map_array)
    numpy.memmap.__new__ = staticmethod(numpy.memmap.__new__)


def _map_array(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call = Call(original, args, kwargs)
    path = call.get(1, "filename")
    # r+ is the default, so data sets that are only read are opened this way. They stay on their own disk.
    if is_path(path) and call.get(3, "mode", "r+") in ("r+", "readwrite"):
        entry = overlay.find(path)
        if changes.too_large_to_copy(entry) and not policy.is_real(entry, policy.BINARY):
            call.set(3, "mode", "c")
    return call.run()


def _open_hdf5(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> Any:
    call = Call(original, args, kwargs)
    path, mode = call.get(1, "name"), call.get(2, "mode") or "r"
    in_memory = call.get(3, "driver") == "core" and not kwargs.get("backing_store", True)
    if not is_path(path):
        return call.run()
    if mode != "r" and not in_memory:
        entry = overlay.find(path)
        updating = mode in ("r+", "a")
        if mode == "r+" and entry.status is None:
            raise real.error(errno.ENOENT, path)
        if mode in ("x", "w-") and entry.status:
            raise real.error(errno.EEXIST, path)
        if not (updating and changes.too_large_to_copy(entry)) or policy.is_real(entry, policy.BINARY):
            return changes.write_natively(path, policy.BINARY, lambda to: call.set(1, "name", to).run(), updating)
        call.set(2, "mode", "r")
    note_read(path)
    return call.set(1, "name", readable(path)).run()


def flush_open_files() -> None:
    """An HDF5 file is unreadable until flushed, and the real one gets no later chance."""
    h5py = sys.modules.get("h5py")
    if h5py is not None:
        for file in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
            with suppress(OSError, RuntimeError, ValueError):
                h5py.h5f.flush(file)


def _patch_sqlite(sqlite3: Any) -> None:
    wrap(sqlite3.dbapi2, "connect", _connect)
    sqlite3.connect = sqlite3.dbapi2.connect


def _connect(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    from urllib.parse import quote, unquote, urlsplit

    call = Call(original, args, kwargs)
    database = call.get(0, "database")
    if not is_path(database):
        return call.run()
    path, query = os.fsdecode(database), ""
    if path.startswith("file:"):
        _, _, path, query, _ = urlsplit(path)
        path = unquote(path[1:] if os.name == "nt" and path[2:3] == ":" else path)
    options = [option for option in query.split("&") if option]
    if path in ("", ":memory:") or "mode=memory" in options:
        return call.run()
    entry = changes.find_for_writing(path)
    if policy.is_real(entry, policy.DATABASE):
        return call.run()

    note_read(path)
    journals = [overlay.find(entry.path + suffix) for suffix in ("-wal", "-journal")]
    if entry.status is None and ("mode=ro" in options or "mode=rw" in options):
        location = entry.location
    elif not entry.is_diverted and ("mode=ro" in options or changes.too_large_to_copy(entry)):
        # Even a reader makes files beside a write-ahead database, unless told that it cannot change.
        location = entry.location
        options = ["mode=ro"] if journals[0].status else ["mode=ro", "immutable=1"]
    else:
        for journal in journals:
            if journal.status and not entry.is_diverted:
                changes.divert(journal, keep_content=True)
        location = changes.divert(entry, keep_content=True)
    uri = f"file:{quote(os.fsencode(location.replace(os.sep, '/')), safe='/:')}?{'&'.join(options)}"
    return call.set(0, "database", uri).set(7, "uri", True).run()


def _patch_lmdb(lmdb: Any) -> None:
    wrap(lmdb, "open", _open_lmdb)
    wrap(lmdb, "Environment", _open_lmdb)


def _open_lmdb(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call = Call(original, args, kwargs)
    path = call.get(0, "path")
    if not is_path(path):
        return call.run()
    in_folder = call.get(2, "subdir", True)
    data = overlay.find(os.path.join(os.fsdecode(path), "data.mdb") if in_folder else path)
    location = overlay.find(path)
    read_only = call.get(3, "readonly")
    if data.status and not data.is_diverted and not policy.is_real(data, policy.BINARY):
        # Even a reader writes to the lock file.
        note_read(data.path)
        return call.set(0, "path", location.location).set(3, "readonly", True).set(14, "lock", False).run()
    if read_only:
        return call.set(0, "path", os.path.dirname(data.location) if in_folder else data.location).run()
    if in_folder and location.status is None:
        os.mkdir(path)

    def open_at(target: Any) -> Any:
        return call.set(0, "path", os.path.dirname(target) if in_folder else target).run()

    return changes.write_natively(data.path, policy.BINARY, open_at, keep_content=True)
