"""Writes the `worker_init_fn` that gives each worker its own generators and files."""

from __future__ import annotations

import ast
import io
import sys
from collections.abc import Iterator

from ..state import generators
from ..state.graph import Graph, Value
from ..state.watch import Shared
from . import sources
from .backward_slice import Argument
from .edit import Replacement

CURABLE = ("own_generator", "open_file", "open_hdf5_handle")


def replacements(argument: Argument, shared: list[Shared], reached: Graph) -> list[Replacement] | None:
    """For the call that makes the loader. None where some of the state cannot be named from there."""
    source, namespace = argument.source, sources.own().get(argument.source, {})
    numpy = next((name for name in ("np", "numpy") if namespace.get(name) is sys.modules.get("numpy", False)), None)
    lines = ["worker = torch.utils.data.get_worker_info()"]
    for number, found in enumerate((each.value for each in shared if each.hazard in CURABLE), 1):
        root = found.path.partition(".")[0].partition("[")[0]
        path = f"worker.{found.path}" if root == "dataset" else found.path
        is_held_once = sum(each.value is found.value for each in reached.values.values()) == 1
        cure = list(_cure(found, path, number, numpy if is_held_once and root == "dataset" else None))
        if not cure or (root != "dataset" and root not in namespace):
            return None
        lines += [line for line in cure if line not in lines]
    theirs = next((each.value for each in argument.call.keywords if each.arg == "worker_init_fn"), None)
    if isinstance(theirs, ast.Name) and theirs.id in namespace:
        lines.append(f"{theirs.id}(worker_id)")
    elif theirs and not isinstance(theirs, ast.Constant):
        return None
    name = source.unused_name("init_worker")
    outermost, step = source.outermost(argument.call), source.indentation_step()
    comment = "# Each worker starts as a copy of this process. Give it random numbers and open files of its own."
    body = [f"{step}{line}" for line in (comment, *lines)]
    definition = source.insert_before(outermost, [f"def {name}(worker_id):", *body, "", ""])
    passed = [source.replace(theirs, name)] if theirs else source.add_keyword(argument.call, f"worker_init_fn={name}")
    return [*source.import_torch(namespace), *definition, *passed] if definition else None


def _cure(found: Value, path: str, number: int, numpy: str | None) -> Iterator[str]:
    """`numpy` is that module's name, where the generator may be replaced by a new one."""
    value = found.value
    # PyTorch has seeded the global generators with `worker.seed`, and the next worker's with one more.
    seed = f"worker.seed + {f'{number} * ' if number > 1 else ''}worker.num_workers"
    if numpy and generators.kind_of(value) == "numpy" and not isinstance(found.owner, tuple):
        yield f"{path} = {numpy}.random.default_rng({seed})"
        return
    if kind := generators.kind_of(value):
        yield {
            "python": f"{path}.seed({seed})",
            "numpy_legacy": f"{path}.seed(({seed}) % 2**32)",
            "numpy": f"{path}.bit_generator.state = type({path}.bit_generator)({seed}).state",
            "torch": f"{path}.manual_seed({seed})",
        }[kind]
        return
    is_listed = isinstance(found.owner, list)
    holder = path.rpartition("[")[0] if is_listed else path
    if opening := _opening(value, "file" if is_listed else path):
        yield from [f"global {holder}"] * holder.isidentifier()
        yield from ["import h5py"] * opening.startswith("h5py")
        yield f"{holder} = [{opening} for file in {holder}]" if is_listed else f"{path} = {opening}"


def _opening(value: object, path: str) -> str | None:
    kind = type(value)
    if kind.__module__.startswith("h5py."):
        is_file = kind.__name__ == "File"
        return f'h5py.File({path}.filename, "r")' if is_file else f'h5py.File({path}.file.filename, "r")[{path}.name]'
    if isinstance(getattr(value, "name", 0), int) or "+" in getattr(value, "mode", ""):
        return None
    if kind is io.TextIOWrapper:
        return f"open({path}.name, encoding={path}.encoding)"
    return f'open({path}.name, "rb")' if kind in (io.BufferedReader, io.FileIO) else None
