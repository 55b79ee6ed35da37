"""Catches each way to start a program, and keeps the guard in the environment of every child."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any, Callable

from ..hooks import Around
from ..imports import after_import
from . import overlay
from .opening import is_path
from .state import state
from .wrapping import Call, calling_module, wrap

_USERS_TMPDIR = "STALLCHECK_USERS_TMPDIR"
_OURS = {name: os.environ.get(name, "") for name in ("STALLCHECK_PROBE", "STALLCHECK_CHANNEL")}
_PROBE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# A compiler cannot write to a diverted folder, and the lock grants only the caches that were known at the launch.
_COMPILERS_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR")
# What these start only asks about the system, or writes to a cache or to scratch.
_TRUSTED_MODULES = (
    *("torch._dynamo.", "torch._inductor.", "torch.utils.cpp_extension.", "torch.utils.collect_env.", "triton."),
    *("ctypes.util.", "platform.", "uuid.", "cupy.", "numba.", "matplotlib.font_manager.", "joblib.", "wandb."),
)

_put_variable = os.putenv


def install() -> None:
    if os.environ.get("TMPDIR") == state.temp:
        # Python code may look for its data under the user's.
        os.environ["TMPDIR"] = os.environ.get(_USERS_TMPDIR, "")
        if not os.environ["TMPDIR"]:
            del os.environ["TMPDIR"]
    os.environ.pop(_USERS_TMPDIR, None)
    wrap(os, "putenv", _set_variable)
    wrap(os, "unsetenv", _set_variable)
    wrap(type(os.environ), "__setitem__", _set_item)
    os.putenv("TMPDIR", os.environ.get("TMPDIR", ""))
    os.environ.update({name: os.environ[name] for name in _COMPILERS_CACHES if name in os.environ})
    wrap(os, "system", _run_line)
    for name in ("execv", "execve", "posix_spawn", "posix_spawnp"):
        wrap(os, name, _vet_arguments(1))
    if os.name == "nt":  # Elsewhere they end in execv.
        wrap(os, "spawnv", _vet_arguments(2))
        wrap(os, "spawnve", _vet_arguments(2))
    after_import("subprocess", _patch_subprocess)


def _for_children(name: str, value: str) -> dict[str, str]:
    """What a child gets where the script has set or removed a variable. Empty if that is of no concern."""
    if name == "TMPDIR":
        return {name: state.temp, _USERS_TMPDIR: value}
    if name == "PYTHONPATH":
        is_first = value.partition(os.pathsep)[0] == _PROBE_FOLDER
        return {name: value if is_first else os.pathsep.join(filter(None, (_PROBE_FOLDER, value)))}
    return {name: _OURS[name]} if name in _OURS else {}


def _set_variable(original: Callable[..., None], name: Any, *value: Any) -> None:
    replaced = _for_children(os.fsdecode(name), os.fsdecode(value[0]) if value else "")
    for variable, text in replaced.items():
        _put_variable(variable, text)
    if not replaced:
        original(name, *value)


def _set_item(original: Callable[..., None], environment: object, name: object, value: object) -> None:
    if name in _COMPILERS_CACHES and value and not overlay.find(value).place:
        value = os.path.join(state.temp, name.lower())
    original(environment, name, value)


def _patch_subprocess(subprocess: Any) -> None:
    subprocess._USE_POSIX_SPAWN = False  # Or the command would be vetted again, after its rewriting.
    wrap(subprocess.Popen, "__init__", _start_process)


def _is_trusted() -> bool:
    return f"{calling_module('subprocess', 'asyncio.')}.".startswith(_TRUSTED_MODULES)


def _command_line(folder: str, environment: object = None) -> Any:
    # Most processes start no program, and need not pay for the import.
    module = importlib.import_module(".command_line", __package__)
    return module.CommandLine(folder, os.environ if environment is None else environment)


def _run_line(original: Callable[[str], int], command: Any) -> int:
    return original(command if _is_trusted() else _command_line(os.getcwd()).for_shell(os.fsdecode(command)))


def _start_process(original: Callable[..., None], /, *args: Any, **kwargs: object) -> None:
    call = Call(original, args, kwargs)
    given, folder, environment = call.get(1, "args"), call.get(10, "cwd"), call.get(11, "env")
    if environment is not None:
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
        for name in ("TMPDIR", "PYTHONPATH", *_OURS):
            environment.update(_for_children(name, environment.get(name, "")))
        call.set(11, "env", environment)
    entry = overlay.find(folder or ".")
    if folder is not None and not entry.is_plain:
        overlay.mark_redirected_folder(entry)
        call.set(10, "cwd", entry.location)
    if not _is_trusted():
        _replace_command(call, _command_line(entry.path, environment))
    try:
        call.run()
    finally:
        args[0].args = given


def _replace_command(call: Call, command_line: Any) -> None:
    given, uses_shell = call.get(1, "args"), call.get(9, "shell")
    words = [os.fsdecode(word) for word in ([given] if is_path(given) else given)]
    if os.name == "nt" and (uses_shell or isinstance(given, str)):
        line = given if isinstance(given, str) else sys.modules["subprocess"].list2cmdline(words)
        guarded = command_line.for_shell(line)
        call.set(1, "args", guarded).set(9, "shell", uses_shell or guarded != line)
    elif words and uses_shell:
        call.set(1, "args", [command_line.for_shell(words[0]), *words[1:]])
    elif words:
        program = call.get(3, "executable")
        guarded = command_line.for_program([os.fsdecode(program or words[0]), *words[1:]])
        if isinstance(guarded, str):
            call.set(1, "args", guarded).set(9, "shell", True).set(3, "executable", None)
        else:
            call.set(1, "args", [words[0], *guarded[1:]] if program else guarded)


def _vet_arguments(position: int) -> Around:
    def start(original: Around, /, *args: Any, **kwargs: object) -> Any:
        _command_line(os.getcwd()).vet([os.fsdecode(word) for word in (args[position - 1], *args[position][1:])])
        return original(*args, **kwargs)

    return start
