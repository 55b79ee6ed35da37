"""Notes, while the script starts, the calls that make its data, optimizers and debug switches, and what it reads."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from types import CodeType, FrameType, ModuleType
from typing import Any

from .. import frames, guard, hooks, imports, origins
from . import flags

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin", ".env", ".py")
# A data set may have a JSON file for each sample.
_MOST_FILES = 200
_MOST_SITES = 64


@dataclass
class Caller:
    """A frame of the stack, as it was during the call."""

    code: CodeType
    line: int
    instruction: int
    namespace: dict[str, Any]
    #: The name of the function or class that it called, and that one's parameters.
    callee: str
    parameters: tuple[str, ...]
    takes_any_keyword: bool
    #: The PyTorch modules that it can name. They are held weakly, so that the script can free them.
    modules: Mapping[str, Any]

    @property
    def file(self) -> str:
        return self.code.co_filename

    def end_of_call(self) -> tuple[int | None, int | None] | None:
        """Line and column, from Python 3.11 on."""
        positions = itertools.islice(getattr(self.code, "co_positions", list)(), self.instruction // 2, None)
        return next(((position[1], position[3]) for position in positions), None)


@dataclass
class Site:
    kind: str
    #: The ids of what was made, and of a loader's data set.
    made: int
    dataset: int
    #: From the call outwards.
    stack: list[Caller]


found: dict[object, Site] = {}
#: In the order of their first reading.
files_read: dict[str, None] = {}
#: Hydra's composed settings, by their dotted keys.
overridable: dict[str, object] = {}
_words = getattr(sys, "argv", [])
#: The notebook that stallcheck's own script runs, if any.
notebook = os.path.realpath(_words[1]) if _words[1:] and _words[0].startswith(origins.PROBE_FOLDER) else ""


def install() -> None:

    on_read = guard.on_read

    def note_read(path: str) -> None:
        if len(files_read) < _MOST_FILES and path.lower().endswith(_CONFIG_SUFFIXES):
            full = os.path.abspath(path)
            if not full.endswith(".py") or frames.is_own_file(full):
                files_read[full] = None
        if on_read:
            on_read(path)

    guard.on_read = note_read
    flags.install()
    imports.after_import("torch", _watch_torch)
    imports.after_import("monai.data", lambda data: _watch(data.Dataset, "monai_dataset"))
    imports.after_import("tensorflow", _watch_maps)


def _watch_torch(torch: ModuleType) -> None:
    _watch(torch.utils.data.DataLoader, "loader")
    _watch(torch.optim.Optimizer, "optimizer")
    _watch(torch.autograd.detect_anomaly, "anomaly")
    _watch(torch.autograd.set_detect_anomaly, "anomaly")
    _watch(torch.autograd.profiler.profile, "profiler")


def _watch_maps(tensorflow: ModuleType) -> None:
    def mapped(real: hooks.Around, /, *arguments: object, **keywords: object) -> object:
        made = real(*arguments, **keywords)
        _note("map", made, "map", tensorflow.data.Dataset.map)
        return made

    hooks.around(tensorflow.data.Dataset, "map", mapped)


def _watch(cls: Any, kind: str) -> None:
    hooks.after(cls, "__init__", lambda self: _note(kind, self, type(self).__name__, cls.__init__))


def _note(kind: str, made: object, callee: str, function: hooks.Around) -> None:
    # A chain makes several calls on one line.
    key, dataset = (kind, frames.way_here(), hooks.caller().f_lasti), id(getattr(made, "dataset", None))
    if site := found.get(key):
        site.made, site.dataset = id(made), dataset
    elif len(found) < _MOST_SITES:
        stack = _stack(callee, inspect.unwrap(function).__code__, frames.outwards(sys._getframe()))
        found[key] = Site(kind, id(made), dataset, stack)


def _stack(callee: str, code: CodeType, outwards: list[FrameType]) -> list[Caller]:
    callers: list[Caller] = []
    for frame in (frame for frame in outwards if not frames.in_probe(frame.f_code)):
        is_own = frames.is_own_file(frame.f_code.co_filename)
        if callers or origins.package_of(frame.f_code.co_filename) != "torch":
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            parameters = names[1:] if names[:1] in (("self",), ("cls",)) else names
            takes_any = bool(code.co_flags & inspect.CO_VARKEYWORDS)
            modules = _modules_named_in(frame) if is_own else {}
            place = (frame.f_code, frame.f_lineno or 0, frame.f_lasti, frame.f_globals)
            callers.append(Caller(*place, callee, parameters, takes_any, modules))
            _note_hydra_settings(frame)
        code = frame.f_code
        callee = type(frames.self_of(frame)).__name__ if code.co_name == "__init__" else code.co_name
    return callers


def _modules_named_in(frame: FrameType) -> Mapping[str, Any]:
    module_class, owner = getattr(sys.modules.get("torch.nn"), "Module", None), frames.self_of(frame)
    fields = {f"self.{name}": value for name, value in getattr(owner, "__dict__", {}).items()}
    names = {**frame.f_globals, **frame.f_locals, **fields}
    return weakref.WeakValueDictionary(
        {name: each for name, each in names.items() if module_class in type(each).__mro__}
    )


def _note_hydra_settings(frame: FrameType) -> None:
    def flatten(prefix: str, value: object) -> None:
        if isinstance(value, dict):
            for key, inner in value.items():
                flatten(f"{prefix}.{key}" if prefix else str(key), inner)
        else:
            overridable[prefix] = value

    if not overridable and origins.package_of(frame.f_code.co_filename) == "hydra":
        roots = (each for each in frame.f_locals.values() if type(each).__name__ == "DictConfig")
        for root in (root for root in roots if root._get_parent() is None and "hydra" not in root):
            flatten("", sys.modules["omegaconf"].OmegaConf.to_container(root, resolve=False))
