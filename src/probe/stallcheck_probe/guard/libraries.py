"""Guards libraries that open files in C, C++ or Rust, by handing them the path that they may have."""

from __future__ import annotations

import errno
import functools
import os
import sys
from typing import Any, Callable

from ..hooks import Around
from . import changes, native_code, overlay, policy, real, services
from .opening import is_path, note_read
from .state import state
from .wrapping import Call, wrap, wrap_on_import

_WEIGHT_KEYS = ("state_dict", "param_groups", ".weight", ".bias", "/kernel")
# Bounds on the search for weights: a preprocessed data set may hold millions of items.
_MAX_DEPTH = 3
_MAX_ITEMS = 32


def readable(path: Any) -> Any:
    """The path under which native code finds what the script sees."""
    if not overlay.may_differ(path) or os.fsdecode(path).startswith(state.tree):
        return path
    entry = overlay.find(path)
    return path if entry.is_plain and overlay.working_folder is None else overlay.readable(entry)


def _readable_data_set(path: Any) -> Any:
    """The same for a file, a folder, a pattern or a list of them."""
    if isinstance(path, (list, tuple)):
        return [_readable_data_set(item) for item in path]
    if not is_path(path) or "://" in (text := os.fsdecode(path)) or text.startswith(state.tree):
        return path
    folder = os.path.dirname(text.partition("*")[0]) if "*" in text else text
    if not overlay.listing_may_differ(folder or ".") or not overlay.find(folder or ".").mirror_status:
        return readable(path)
    view = overlay.readable(overlay.find(folder or "."))
    return view if folder == text else os.path.join(view, text[len(folder) :].lstrip("/\\"))


def _file_system_of(call: Call) -> Any:
    """The one that Arrow was given, unless it is the local one."""
    arrow = sys.modules.get("pyarrow._fs")
    given = [value for value in call.args if arrow and isinstance(value, arrow.FileSystem)]
    system = call.kwargs.get("filesystem") or next(iter(given), None)
    return None if system is None or "LocalFileSystem" in type(system).__name__ else system


def _reads(position: int, name: str, locate: Callable[[Any], Any] = readable) -> Around:
    def read(original: Around, /, *args: object, **kwargs: object) -> Any:
        call = Call(original, args, kwargs)
        path = call.get(position, name)
        if is_path(path):
            note_read(path)
        if path is not None and (locate is readable or not _file_system_of(call)):
            call.set(position, name, locate(path))
        return call.run()

    return read


def _writes(position: int, name: str, kind: int | None = None, is_folder: bool = False) -> Around:
    def write(original: Around, /, *args: object, **kwargs: Any) -> Any:
        call = Call(original, args, kwargs)
        path = call.get(position, name)
        if not is_path(path):
            return call.run()
        path, system = os.fsdecode(path).removeprefix("file://"), _file_system_of(call)
        if "://" in path or system:
            path = services.hold_back(path)
            call.args = [None if value is system else value for value in call.args]
            call.kwargs.update({key: None for key in ("filesystem", "storage_options") if key in kwargs})
        if path.startswith("~") and str(getattr(original, "__module__", "")).startswith(("polars", "pyarrow")):
            path = os.path.expanduser(path)
        if is_folder or kwargs.get("partition_by") or "partition_cols" in (kwargs.get("pyarrow_options") or ()):
            return call.set(position, name, changes.writable_folder(path)).run()
        if kind == policy.WEIGHTS:
            state.model_pid = os.getpid()
        return call.set(position, name, changes.writable(path, kind or policy.kind_by_name(path))).run()

    return write


def _opens(position: int, name: str, mode_name: str = "mode") -> Around:
    """For a function whose next parameter is a mode like that of `open`."""

    def open_file(original: Around, /, *args: object, **kwargs: object) -> Any:
        call = Call(original, args, kwargs)
        path, mode = call.get(position, name), call.get(position + 1, mode_name) or "r"
        if not is_path(path) or "://" in os.fsdecode(path) or kwargs.get("backing_store") is False:
            return call.run()
        if mode[0] != "r" or "+" in mode:
            entry, updates = overlay.find(path), mode[0] in "ra"
            if mode[0] == "r" and entry.status is None:
                raise real.error(errno.ENOENT, path)
            if mode in ("x", "w-"):
                if entry.status:
                    raise real.error(errno.EEXIST, path)
                call.set(position + 1, mode_name, "w")
            if not (updates and changes.must_stay_read_only(entry)):
                return call.set(position, name, changes.writable(path, policy.BINARY, updates)).run()
            call.set(position + 1, mode_name, "r")
        note_read(path)
        return call.set(position, name, readable(path)).run()

    return open_file


def _opens_storage(original: Around, /, *args: object, **kwargs: object) -> Any:
    """OpenCV's flags are 1 to write, 2 to append, and 4 for text in memory."""
    flags = Call(original, args, kwargs).get(1, "flags", 0)
    around = _writes(0, "filename") if flags & 3 else _reads(0, "filename")
    return original(*args, **kwargs) if flags & 4 else around(original, *args, **kwargs)


def _trains_tokenizer(original: Around, /, *args: object, **kwargs: object) -> Any:
    """Its files are named by a prefix, which may be one word of a line of options."""
    if not state.locked and not native_code.is_allowed("sentencepiece"):
        native_code.stop("sentencepiece", "It was about to train a tokenizer, whose files the guard cannot divert")
    return original(*args, **kwargs)


def _is_too_large_to_map(path: object) -> bool:
    """Data sets that are only read are often mapped for update. They get a copy-on-write mapping of the original."""
    entry = overlay.find(path)
    if entry.status is None or entry.is_diverted or policy.is_real(entry, policy.BINARY):
        return False
    return entry.status.st_size > changes.SMALL_FILE_BYTES or changes.too_large_to_copy(entry)


def _maps_array(original: Around, /, *args: object, **kwargs: object) -> Any:
    call = Call(original, args, kwargs)
    path = call.get(1, "filename")
    if is_path(path) and call.get(3, "mode", "r+") in ("r+", "readwrite") and _is_too_large_to_map(path):
        call.set(3, "mode", "c")
    return call.run()


def _maps_storage(original: Around, /, *args: object, **kwargs: object) -> Any:
    call = Call(original, args, kwargs)
    path = call.get(0, "filename")
    if call.get(1, "shared") and not _is_too_large_to_map(path):
        return call.set(0, "filename", changes.writable(path, policy.BINARY, keep_content=True)).run()
    return call.set(0, "filename", readable(path)).set(1, "shared", False).run()


def _saves(name: str, content: str) -> Around:
    """For a writer of weights that also saves other things, such as a cache of preprocessed samples."""
    as_weights, as_data = _writes(1, name, policy.WEIGHTS), _writes(1, name, policy.BINARY)

    def save(original: Around, /, *args: object, **kwargs: object) -> Any:
        call = Call(original, args, kwargs)
        if not _holds_weights(call.get(0, content), _MAX_DEPTH):
            return as_data(original, *args, **kwargs)
        _divert_open_file(call.get(1, name))
        return as_weights(original, *args, **kwargs)

    return save


def _divert_open_file(file: Any) -> None:
    """In an allowed path it was opened for real, before anything showed that it is for weights."""
    if is_path(file) or not is_path(getattr(file, "name", None)):
        return
    entry = overlay.find(file.name)
    if entry.status and entry.is_plain and not policy.is_real(entry, policy.WEIGHTS):
        file.flush()
        with real.FileIO(changes.divert(entry, keep_content=True), "a") as copy:
            os.dup2(copy.fileno(), file.fileno(), inheritable=False)
        if policy.is_own(entry) and not entry.is_place:
            real.unlink(entry.path)


def _holds_weights(value: object, depth: int) -> bool:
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


def _builds_optimizer(original: Around, /, *args: object, **kwargs: object) -> None:
    state.model_pid = os.getpid()
    original(*args, **kwargs)


@functools.cache
def _guarded_file_system(original: type) -> type:
    import shutil

    def delete_dir_contents(self: object, path: str, **options: object) -> None:
        shutil.rmtree(path, ignore_errors=True)
        os.makedirs(path, exist_ok=True)

    def append(original: Around, self: object, path: str, *args: object, **kwargs: object) -> Any:
        return original(self, changes.writable(path, policy.kind_by_name(path), keep_content=True), *args, **kwargs)

    methods = {
        "create_dir": lambda self, path, **options: os.makedirs(path, exist_ok=True),
        "delete_dir": lambda self, path: shutil.rmtree(path),
        "delete_dir_contents": delete_dir_contents,
        "delete_file": lambda self, path: os.remove(path),
        "move": lambda self, src, dest: os.replace(src, dest),
        "copy_file": lambda self, src, dest: shutil.copyfile(src, dest),
    }
    guarded = type(original.__name__, (original,), methods)
    wrap(guarded, "open_output_stream", _writes(1, "path"))
    wrap(guarded, "open_append_stream", append)
    for name in ("open_input_file", "open_input_stream"):
        wrap(guarded, name, _reads(1, "path"))
    return guarded


def _each(names: str, around: Around, prefix: str) -> dict[str, Around]:
    return {prefix + name: around for name in names.split()}


#: For each module, what to put around which of its names. A name that this version of it lacks is passed over.
_WRAPPERS: dict[str, dict[str, Around]] = {
    "av": {"open": _opens(0, "file")},
    "ctypes": {"CDLL.__init__": _reads(1, "name")},
    "cv2": {
        "imwrite imwritemulti VideoWriter": _writes(0, "filename"),
        "imread imreadmulti VideoCapture": _reads(0, "filename"),
        "FileStorage": _opens_storage,
    },
    "faiss": {"write_index": _writes(1, "fname"), "read_index": _reads(0, "fname")},
    "h5py": {"File.__init__": _opens(1, "name")},
    "numpy": {"memmap.__new__": _maps_array},
    "onnxruntime": {"InferenceSession.__init__": _reads(1, "path_or_bytes")},
    "polars": {
        **_each("avro csv ipc ipc_stream json ndjson parquet", _writes(1, "file"), "DataFrame.write_"),
        **_each("csv ipc ndjson parquet", _writes(1, "path"), "LazyFrame.sink_"),
        **_each("avro csv ipc ipc_stream json ndjson parquet", _reads(0, "source", _readable_data_set), "read_"),
        **_each("csv ipc ndjson parquet", _reads(0, "source", _readable_data_set), "scan_"),
        "PartitionBy.__init__": _writes(1, "base_path", is_folder=True),
    },
    "pyarrow": {
        "OSFile memory_map": _opens(0, "path"),
        "create_memory_map": _writes(0, "path"),
        "input_stream": _reads(0, "source"),
        "output_stream": _writes(0, "source"),
    },
    "pyarrow.csv": {
        "write_csv": _writes(1, "output_file"),
        "CSVWriter": _writes(0, "sink"),
        "read_csv open_csv": _reads(0, "input_file"),
    },
    "pyarrow.dataset": {
        "write_dataset": _writes(1, "base_dir", is_folder=True),
        "dataset": _reads(0, "source", _readable_data_set),
    },
    "pyarrow.feather": {"write_feather": _writes(1, "dest"), "read_feather read_table": _reads(0, "source")},
    "pyarrow.fs": {
        "LocalFileSystem": lambda original, *args, **kwargs: _guarded_file_system(original)(*args, **kwargs),
        # Behind every reader of Parquet and ORC.
        "_resolve_filesystem_and_path": _reads(0, "path", _readable_data_set),
    },
    "pyarrow.ipc": {
        "RecordBatchFileWriter.__init__ RecordBatchStreamWriter.__init__": _writes(1, "sink"),
        "RecordBatchFileReader.__init__ RecordBatchStreamReader.__init__": _reads(1, "source"),
    },
    "pyarrow.json": {"read_json open_json": _reads(0, "input_file")},
    "pyarrow.orc": {"ORCWriter.__init__": _writes(1, "where"), "ORCFile.__init__": _reads(1, "source")},
    "pyarrow.parquet": {
        "ParquetWriter.__init__ write_metadata": _writes(1, "where"),
        "write_to_dataset": _writes(1, "root_path", is_folder=True),
    },
    # The modules for each framework take these from the package.
    "safetensors": {
        "serialize_file": _saves("filename", "tensor_dict"),
        "safe_open": _reads(0, "filename"),
        "_safe_open_handle": _reads(0, "f"),
    },
    "sentencepiece": _each("Train train", _trains_tokenizer, "SentencePieceTrainer."),
    "soundfile": {"SoundFile.__init__": _opens(1, "file")},
    "tables.file": {"File.__init__": _opens(1, "filename")},
    # Trainer saves the tokenizer into each checkpoint folder.
    "tokenizers": {
        "Tokenizer.save": _writes(1, "path"),
        "Tokenizer.from_file": _reads(0, "path"),
        "models.Model.save": _writes(1, "folder", is_folder=True),
    },
    "torch": {
        "save serialization.save": _saves("f", "obj"),
        "jit.save": _writes(1, "f", policy.WEIGHTS),
        "jit.load": _reads(0, "f"),
        **_each("save _save_for_mobile", _writes(1, "filename", policy.WEIGHTS), "_C.ScriptModule."),
        "_C.ScriptFunction.save": _writes(1, "filename", policy.WEIGHTS),
        "optim.Optimizer.__init__": _builds_optimizer,
        # Behind torch.load(mmap=True).
        "from_file UntypedStorage.from_file": _maps_storage,
        "autograd.profiler.profile.export_chrome_trace": _writes(1, "path"),
    },
    "torch.distributed.rendezvous": {"FileStore": _writes(0, "file_name", policy.TEXT)},
    "torch.export": {"save": _writes(1, "f", policy.WEIGHTS), "load": _reads(0, "f")},
    "torch.package": {
        "PackageExporter.__init__": _writes(1, "f", policy.WEIGHTS),
        "PackageImporter.__init__": _reads(1, "file_or_buffer"),
    },
    "torchvision.io.image": {"write_file": _writes(0, "filename"), "read_file": _reads(0, "path")},
}


def install() -> None:
    for module, wrappers in _WRAPPERS.items():
        for names, around in wrappers.items():
            wrap_on_import(module, names, around)
