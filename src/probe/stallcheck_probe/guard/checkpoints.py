"""Guards the writers of weights, which open their files in C++ or Rust, and lets their readers find the result."""

from __future__ import annotations

import sys

from ..imports import after_import
from . import changes, policy, state
from .libraries import readable, reader
from .opening import is_path
from .wrapping import Call, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WEIGHT_KEYS = ("state_dict", "param_groups", ".weight", ".bias", "/kernel")
# Bounds on the search for weights: a preprocessed data set may hold millions of items.
_MAX_DEPTH = 3
_MAX_ITEMS = 32


def install() -> None:
    after_import("torch", _patch_torch)
    after_import("torch.export", lambda export: wrap(export, "save", _writer(1, "f")))
    after_import("safetensors", _patch_safetensors)


def _patch_torch(torch: Any) -> None:
    wrap(torch.serialization, "save", _writer(1, "f", content="obj"))
    torch.save = torch.serialization.save
    wrap(torch.jit, "save", _writer(1, "f"))
    wrap(torch.jit, "load", reader(0, "f"))
    for scripted in (torch._C.ScriptModule, torch._C.ScriptFunction):
        wrap(scripted, "save", _writer(1, "filename"))
        wrap(scripted, "_save_for_mobile", _writer(1, "filename"))
    wrap(torch.optim.Optimizer, "__init__", _build_optimizer)
    # Behind torch.load(mmap=True).
    wrap(torch.UntypedStorage, "from_file", _map_storage)
    torch.UntypedStorage.from_file = staticmethod(torch.UntypedStorage.from_file)


def _patch_safetensors(safetensors: Any) -> None:
    # The modules for each framework take these from the package.
    wrap(safetensors, "serialize_file", _writer(1, "filename", content="tensor_dict"))
    wrap(safetensors, "safe_open", reader(0, "filename"))
    wrap(safetensors, "_safe_open_handle", reader(0, "f"))


def _build_optimizer(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    state.has_weights = True
    original(*args, **kwargs)


def _map_storage(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    call = Call(original, args, kwargs)
    path = call.get(0, "filename")
    if call.get(1, "shared"):
        entry = changes.find_for_writing(path)
        if policy.is_real(entry, policy.BINARY) or not changes.too_large_to_copy(entry):
            return changes.write_natively(path, policy.BINARY, lambda to: call.set(0, "filename", to).run(), True)
        call.set(1, "shared", False)
    return call.set(0, "filename", readable(path)).run()


def _writer(position: int, name: str, content: str | None = None) -> Callable[..., Any]:
    """`content` names the first parameter of a writer that also saves things other than models."""

    def write(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = Call(original, args, kwargs)
        if content is None or _holds_weights(call.get(0, content), _MAX_DEPTH):
            state.has_weights = True
            kind = policy.CHECKPOINT
        elif _in_loader_worker():
            kind = policy.BINARY
        else:
            kind = policy.CHECKPOINT if state.has_weights or policy.sealed() else policy.BINARY
        file = call.get(position, name)
        if is_path(file):
            return changes.write_natively(file, kind, lambda path: call.set(position, name, path).run())
        if kind == policy.CHECKPOINT:
            _divert_open_file(file)
        return call.run()

    return write


def _divert_open_file(file: Any) -> None:
    from . import handles

    try:
        fd = file.fileno()
    except (AttributeError, OSError, ValueError):  # A buffer in memory.
        return
    handles.divert(fd, policy.CHECKPOINT)


def _in_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def _holds_weights(value: Any, depth: int) -> bool:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, (torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer)):
        return True
    if isinstance(value, dict):
        items = [item for item, _ in zip(value.items(), range(_MAX_ITEMS))]
        # Module.state_dict() leaves _metadata on its result.
        if hasattr(value, "_metadata") or any(isinstance(key, str) and key.endswith(_WEIGHT_KEYS) for key, _ in items):
            return True
        if {"weight", "bias"} <= value.keys():
            return True
        value = [item for _, item in items]
    if depth and isinstance(value, (list, tuple)):
        return any(_holds_weights(item, depth - 1) for item in value[:_MAX_ITEMS])
    return False
