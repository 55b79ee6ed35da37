"""Finds what would make other DataLoader settings incorrect: `Hazard` in `src/recording/facts.rs`."""

from __future__ import annotations

import ast
import functools
import sys
from typing import Any

from .. import batches, frames, link, messages, pytorch
from ..step import syntax

_ASKED_FLAG = "asked-for-worker-info"


def watch_worker_info(data: Any) -> None:
    """A stream can split itself between workers only if it asks which worker it is in."""
    real = data.get_worker_info
    asked = False

    @functools.wraps(real)
    def get_worker_info() -> Any:
        nonlocal asked
        caller = sys._getframe(1).f_code
        # Collate functions, PyTorch's own among them, ask only to know whether to use shared memory.
        if not asked and "collate" not in caller.co_name and not frames.in_probe(caller):
            asked = True
            link.set_flag(_ASKED_FLAG)
        return real()

    get_worker_info.__module__ = data.__name__
    data.get_worker_info = get_worker_info


def stream_is_unsharded(loader: pytorch.DataLoader) -> bool:
    will_ask_in_workers = loader.num_workers == 0 and loader.worker_init_fn is not None
    return not (will_ask_in_workers or link.flag_is_set(_ASKED_FLAG))


def _parts(dataset: object, depth: int = 3) -> list[Any]:
    """The data set and what it holds, such as the data sets inside a Subset or a ConcatDataset."""
    if isinstance(dataset, (list, tuple)):
        inner = list(dataset[:8])
    else:
        fields = dataset if isinstance(dataset, dict) else getattr(dataset, "__dict__", {})
        inner = [value for value, _ in zip(fields.values(), range(32))]
    return [dataset, *(part for value in inner if depth for part in _parts(value, depth - 1))]


def holds_hdf5_handle(dataset: object) -> bool:
    h5py = sys.modules.get("h5py")
    return h5py is not None and any(isinstance(p, (h5py.Group, h5py.Dataset)) and p.id.valid for p in _parts(dataset))


def is_on_gpu(values: Any) -> bool:
    return any(batches.is_tensor(value) and value.device.type not in ("cpu", "meta") for value in values)


def holds_gpu_data(dataset: Any) -> bool:
    """Rows of it, that is, and not a mean or a filter."""
    try:
        rows = len(dataset)
    except Exception:
        return False
    tensors = (part for part in _parts(dataset) if batches.is_tensor(part))
    return is_on_gpu(tensor for tensor in tensors if tensor.dim() and len(tensor) >= rows)


def follows_epochs(dataset: object) -> bool:
    # Hugging Face's streams keep their epoch in shared memory, where persistent workers see it.
    kinds = (type(part) for part in _parts(dataset, depth=2))
    return any(hasattr(kind, "set_epoch") and not kind.__module__.startswith("datasets.") for kind in kinds)


def of_starting_afresh(dataset: object) -> list[messages.Hazard]:
    """For workers that are not forked, and so have to import what they run."""
    if "stallcheck_notebook_runner" not in sys.modules:
        return ["no_main_guard"] if _lacks_main_guard() else []
    kinds = (part if hasattr(part, "__code__") else type(part) for part in _parts(dataset))
    return ["in_notebook"] if any(kind.__module__ == "__main__" for kind in kinds) else []


def _lacks_main_guard() -> bool:
    """Whether the main module's running line would also run when a spawned worker imports it."""
    for frame in frames.outwards(sys._getframe()):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
            return _is_unguarded(frame.f_code.co_filename, frame.f_lineno)
    return False


@functools.cache
def _is_unguarded(file: str, line: int) -> bool:
    tree = syntax.tree(file)
    if not isinstance(tree, ast.Module):
        return False
    guards = (node for node in ast.walk(tree) if isinstance(node, ast.If) and "'__name__'" in ast.dump(node.test))
    return bool(tree.body) and not any(node.lineno <= line <= (node.end_lineno or 0) for node in guards)
