"""Guards databases, which keep journals and locks beside their file."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..hooks import Around
from ..imports import after_import
from . import changes, native_code, overlay, policy
from .opening import is_path, note_read
from .state import state
from .wrapping import Call, wrap, wrap_on_import


def install() -> None:
    after_import("sqlite3", _patch_sqlite)
    wrap_on_import("lmdb", "open Environment", _open_lmdb)
    # Behind shelve.
    wrap_on_import("dbm.gnu", "open", _open_dbm)
    wrap_on_import("dbm.ndbm", "open", _open_dbm)


def _open_dbm(original: Around, path: Any, flag: str = "r", *mode: int) -> Any:
    path = os.fsdecode(path)
    # ndbm adds its own suffixes. A reader gets the copy too, so that all of the files lie in one folder.
    files = [path + suffix for suffix in (".db", ".dir", ".pag", "")]
    entries = [overlay.find(file) for file in files]
    if flag[0] == "r" and all(entry.is_plain for entry in entries):
        return original(entries[-1].path, flag, *mode)
    if all(policy.is_real(entry, policy.BINARY) for entry in entries):
        return original(entries[-1].path, flag, *mode)
    if flag[0] != "n" and any(changes.must_stay_read_only(entry) for entry in entries):
        return original(entries[-1].location, "r", *mode)
    for entry in entries:
        overlay.prepare(entry)
        if entry.status:
            changes.divert(entry, keep_content=flag[0] != "n")
    return original(entries[-1].mirror, flag, *mode)


def _patch_sqlite(sqlite3: Any) -> None:
    wrap(sqlite3.dbapi2, "connect", _connect)
    if not state.locked and not native_code.is_allowed("sqlite3"):
        wrap(sqlite3.dbapi2, "connect", _watch_attachments)
    sqlite3.connect = sqlite3.dbapi2.connect


def _watch_attachments(original: Around, /, *args: object, **kwargs: object) -> Any:
    """ATTACH and VACUUM INTO name a file inside a statement, where it cannot be replaced."""
    sqlite3 = sys.modules["sqlite3"]

    def authorize(action: int, path: str | None, *details: str | None) -> Any:
        names_file = action == sqlite3.SQLITE_ATTACH and path not in ("", ":memory:")
        if names_file and (path is None or not policy.is_real(overlay.find(path), policy.BINARY)):
            native_code.stop("sqlite3", f"It was about to attach {path or 'a database'}, which SQLite could change")
        return sqlite3.SQLITE_OK

    connection = original(*args, **kwargs)
    connection.set_authorizer(authorize)
    return connection


def _connect(original: Around, /, *args: object, **kwargs: object) -> Any:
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
    # Where only the file is allowed, its journal would be refused.
    if policy.is_real(entry, policy.BINARY) and not entry.is_place:
        return call.run()

    note_read(path)
    journals = [overlay.find(entry.path + suffix) for suffix in ("-wal", "-journal")]
    if entry.status is None and ("mode=ro" in options or "mode=rw" in options):
        location = entry.location
    elif not entry.is_diverted and ("mode=ro" in options or changes.must_stay_read_only(entry)):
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


def _open_lmdb(original: Around, /, *args: object, **kwargs: object) -> Any:
    call = Call(original, args, kwargs)
    path = call.get(0, "path")
    if not is_path(path):
        return call.run()
    in_folder = call.get(2, "subdir", True)
    data = overlay.find(os.path.join(os.fsdecode(path), "data.mdb") if in_folder else path)
    location = overlay.find(path)
    read_only = call.get(3, "readonly")
    is_earlier = data.status and not data.is_diverted and not policy.is_real(data, policy.BINARY)
    if is_earlier and (read_only or changes.must_stay_read_only(data)):
        # Even a reader writes to the lock file.
        note_read(data.path)
        return call.set(0, "path", location.location).set(3, "readonly", True).set(14, "lock", False).run()
    if read_only:
        return call.set(0, "path", os.path.dirname(data.location) if in_folder else data.location).run()
    if in_folder and location.status is None:
        os.mkdir(path)
    target = changes.writable(data.path, policy.BINARY, keep_content=True)
    return call.set(0, "path", os.path.dirname(target) if in_folder else target).run()
