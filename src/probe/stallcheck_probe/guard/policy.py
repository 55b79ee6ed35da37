"""Decides whether a change may happen for real. Outside the run's own folder, caches and allowed paths, none may."""

from __future__ import annotations

import os
from stat import S_ISDIR, S_ISLNK, S_ISREG

from . import real
from .overlay import Entry
from .state import state

# Kinds of change. TEXT also covers folders, links and metadata, which hold no weights either.
TEXT, BINARY, WEIGHTS, REMOVAL = range(4)

_TEXT_SUFFIXES = (
    *(".csv", ".json", ".jsonl", ".lock", ".log", ".md", ".out"),
    *(".py", ".sh", ".tsv", ".txt", ".yaml", ".yml"),
)
_WEIGHTS_SUFFIXES = (".ckpt", ".gguf", ".keras", ".onnx", ".pt", ".pth", ".pth.tar", ".safetensors")
_WEIGHTS_WORDS = ("best", "checkpoint", "ckpt", "epoch", "last", "model", "weight")


def holds_model() -> bool:
    return state.model_pid == os.getpid()


def kind_by_name(name: str) -> int:
    return TEXT if name.lower().endswith(_TEXT_SUFFIXES) else BINARY


def is_named_like_weights(name: str) -> bool:
    name = name.lower()
    return name.endswith(_WEIGHTS_SUFFIXES) or (kind_by_name(name) == BINARY and any(w in name for w in _WEIGHTS_WORDS))


def is_real(entry: Entry, kind: int) -> bool:
    if entry.is_device:
        return True
    if not entry.is_plain:
        return False
    mode = entry.status.st_mode if entry.status else 0
    if mode and not (S_ISREG(mode) or S_ISDIR(mode) or S_ISLNK(mode)) and kind != REMOVAL:
        return True  # A pipe or socket stores nothing.
    if entry.place == "private":
        return True
    if not entry.place or kind == WEIGHTS or (kind == REMOVAL and entry.is_place):
        return False
    if entry.place == "compile_cache":
        return not entry.name.lower().endswith(_WEIGHTS_SUFFIXES)
    # Rotation would delete good checkpoints in favour of diverted ones.
    if kind == REMOVAL or (S_ISREG(mode) and is_named_like_weights(entry.name) and not is_own(entry)):
        return is_own(entry)
    # Lightning serialises to memory and then writes plain bytes, so weights cannot be told from other bytes.
    return kind == TEXT or not holds_model()


def is_own(entry: Entry) -> bool:
    """Whether this run made the entry, or the folder that holds it."""
    if entry.status is None or not entry.is_plain or not entry.place:
        return False
    return bool(real.status(state.own_marker(entry.path, entry.status))) or bool(entry.parent and is_own(entry.parent))


def claim(entry: Entry, replaces_own: bool = False) -> None:
    """Record that the script has just made this for real. `entry` is from before the change."""
    is_new = entry.status is None or replaces_own
    if is_new and entry.place in ("allowed", "download_cache") and (status := real.status(entry.path)):
        real.touch(state.own_marker(entry.path, status))
