"""Gives temporary files a real folder in scratch, where sockets, compilers and subprocesses can use them."""

from __future__ import annotations

import os

from ..imports import after_import
from . import state
from .wrapping import Call, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_USERS_TMPDIR = "STALLCHECK_USERS_TMPDIR"
# The limit on macOS; Linux allows four more.
_MAX_SOCKET_PATH = 103


def install() -> None:
    after_import("tempfile", _patch_tempfile)
    after_import("multiprocessing.connection", lambda module: wrap(module, "arbitrary_address", _socket_address))
    if _USERS_TMPDIR in os.environ and os.environ.get("TMPDIR") == state.temp:
        # A child of a sealed process. Its Python code may look for data under TMPDIR.
        os.environ["TMPDIR"] = os.environ[_USERS_TMPDIR]
        if not os.environ.pop(_USERS_TMPDIR):
            del os.environ["TMPDIR"]
        redirect_subprocesses()


def redirect_subprocesses() -> None:
    """Point TMPDIR at scratch for C code and child processes. `os.environ` keeps the user's value."""
    set_variable = os.putenv

    def keep_redirected(original: Callable[..., None], name: Any, *value: Any) -> None:
        # Libraries save and restore the whole of os.environ, which would undo the redirection.
        if os.fsdecode(name) == "TMPDIR":
            set_variable(_USERS_TMPDIR, value[0] if value else "")
        else:
            original(name, *value)

    set_variable(_USERS_TMPDIR, os.environ.get("TMPDIR", ""))
    set_variable("TMPDIR", state.temp)
    wrap(os, "putenv", keep_redirected)
    wrap(os, "unsetenv", keep_redirected)
    after_import("subprocess", lambda subprocess: wrap(subprocess.Popen, "__init__", _start_process))


def _start_process(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    environment = kwargs.get("env")
    if environment is not None and environment.get("TMPDIR") != state.temp:
        kwargs["env"] = {**environment, _USERS_TMPDIR: environment.get("TMPDIR", ""), "TMPDIR": state.temp}
    original(*args, **kwargs)


def _socket_address(original: Callable[[str], Any], family: str) -> Any:
    """Scratch lies deeper than the usual folder, and a loader whose socket path is too long hangs."""
    import tempfile

    address = original(family)
    if family == "AF_UNIX":
        for folder in (os.path.dirname(state.scratch), tempfile.gettempdir()):
            if len(os.fsencode(address)) > _MAX_SOCKET_PATH:
                address = os.path.join(folder, os.urandom(6).hex())
    return address


def _patch_tempfile(tempfile: Any) -> None:
    def default_folder(original: Callable[..., str], *args: Any) -> str:
        # The original tries each folder with a file, which the overlay would let succeed anywhere.
        for folder in args[0] if args and args[0] else tempfile._candidate_tempdir_list():
            if os.path.isdir(folder) and os.access(folder, os.W_OK):
                return str(os.path.abspath(folder))
        return original(*args)

    def parameters(original: Callable[..., Any], *args: Any) -> Any:
        prefix, suffix, folder, kind = original(*args)
        if os.fsdecode(folder) == tempfile.gettempdir():
            folder = os.fsencode(state.temp) if kind is bytes else state.temp
        return prefix, suffix, folder, kind

    def name_only(original: Callable[..., str], *args: Any, **kwargs: Any) -> Any:
        call = Call(original, args, kwargs)
        return call.set(2, "dir", call.get(2, "dir") or state.temp).run()

    wrap(tempfile, "_get_default_tempdir", default_folder)
    wrap(tempfile, "_sanitize_params", parameters)
    wrap(tempfile, "mktemp", name_only)
