"""Keeps a function's results on disk. `stallcheck fix` added this file, and it needs only the standard library.

A result is used again only if the function's code, the values that it reads and the files that it read are unchanged.
One in a hundred is computed again and compared. A call that draws random numbers, writes a file, uses the network,
catches an error or changes its inputs is not stored. The folder may be deleted at any time. SAMPLE_CACHE_IN names
another folder to keep it in.
"""

from __future__ import annotations

import contextlib
import copyreg
import dis
import errno
import functools
import hashlib
import io
import operator
import os
import pickle
import shutil
import stat
import sys
import threading
import time
import types
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Callable

FOLDER = os.path.abspath(os.path.join(os.environ.get("SAMPLE_CACHE_IN") or os.path.dirname(__file__), ".sample_cache"))
CHECK_EVERY = 100
# Left free for checkpoints: a tenth of the disk, up to this much.
RESERVED_BYTES = 20e9
# A larger result than this many bytes for each second of computing is faster to compute than to read.
READ_RATE = 1e9

_PLAIN = (type(None), bool, int, float, complex, bytes, type(...))
_RANDOM = ("random", "numpy.random", "torch.random", "secrets")
_UNREPEATABLE = (
    *("import", "socket.", "sqlite3.", "subprocess.", "shutil."),
    *("os.system", "os.remove", "os.rename", "os.mkdir", "os.putenv"),
)
_RESIZES = ("Resize", "SmallestMaxSize", "LongestMaxSize")
_running = threading.local()


def cached(function: Callable[..., Any]) -> Callable[..., Any]:
    hits, losses, is_on = 0, 0, True

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal hits, losses, is_on
        is_nested, began = getattr(_running, "files", None) is not None, time.perf_counter()
        inputs = _Digest.of_call(function, args, kwargs) if is_on and not is_nested else None
        if inputs is None:
            return function(*args, **kwargs)
        name, key_seconds = inputs.hexdigest(), time.perf_counter() - began
        entry = f"{FOLDER}/{name[:2]}/{name[2:]}"
        stored = _read(entry)
        if not stored:
            result, seconds = _compute_and_store(function, args, kwargs, inputs, entry)
            # With other data, the key may cover a list that takes longer to hash than the work takes.
            losses = losses + 1 if key_seconds > max(seconds, 1e-3) else 0
            is_on = losses < 20
            return result
        hits += 1
        if hits % CHECK_EVERY != 1:
            return stored[0]
        result = function(*args, **kwargs)
        if not are_equal(result, stored[0]):
            is_on = False
            shutil.rmtree(FOLDER, ignore_errors=True)
            warnings.warn(f"{function.__name__} no longer gives its stored result. Its cache is off.", stacklevel=2)
        return result

    return call


def source(path: Any) -> Any:
    """Marks a file that the result depends on, where Python does not open it itself. Returns its argument."""
    files = getattr(_running, "files", None)
    if files is not None and isinstance(path, (str, os.PathLike)):
        files.setdefault((os.fspath(path), False), _stamp(os.fspath(path), False))
    return path


class Steps:
    def __init__(self, steps: list[Any]) -> None:
        self.steps = steps

    def __call__(self, *images: Any) -> Any:
        for step in self.steps:
            images = step(*images) if len(images) > 1 else (step(*images),)
        return images if len(images) > 1 else images[0]


def split(transform: Any, count: int) -> tuple[Steps, Any]:
    """The first steps of a Compose, and what is left to do. Any other transform is left whole, and not stored."""
    library = type(transform).__module__.partition(".")[0] if type(transform).__name__ == "Compose" else None
    if library == "torchvision":
        return Steps(list(transform.transforms)[:count]), Steps(list(transform.transforms)[count:])
    first = transform.transforms[0] if library == "albumentations" and transform.transforms else None
    if first and type(first).__name__ in _RESIZES and transform.p == first.p == 1:
        # Without that step it would draw other random numbers. Resizing to the same size again changes nothing.
        settings = first.to_dict()
        if not any(isinstance(value, (list, tuple)) and len(value) > 1 for value in settings["transform"].values()):
            return Steps([functools.partial(_resize, settings)]), transform
    return Steps([]), Steps([]) if transform is None else transform


def _resize(settings: dict[str, Any], *images: Any) -> Any:
    if images[0].shape[:2] != images[-1].shape[:2]:  # The Compose is to find that out.
        return images
    named = dict(zip(("image", "mask"), images))
    resized = sys.modules["albumentations"].from_dict(settings)(force_apply=True, **named)
    return (resized["image"], resized["mask"]) if len(images) > 1 else resized["image"]


def fetcher(dataset: Any, index: int) -> functools.partial[Any]:
    """A function that returns `dataset[index]`. For an ImageFolder it holds only that sample's path, and not all."""
    while type(dataset) is sys.modules["torch.utils.data"].Subset:
        dataset, index = dataset.dataset, dataset.indices[index]
    folder = getattr(sys.modules.get("torchvision.datasets"), "ImageFolder", None)
    if type(dataset) is folder and dataset.transform is None and dataset.target_transform is None:
        return functools.partial(_labelled, dataset.loader, *dataset.samples[index])
    return functools.partial(operator.getitem, dataset, index)


def _labelled(loader: Callable[[Any], Any], path: Any, label: Any) -> tuple[Any, Any]:
    return loader(path), label


@cached
def load(loader: Callable[[Any], Any], path: Any, first_steps: Steps) -> Any:
    return first_steps(loader(path))


def are_equal(one: object, other: object) -> bool:
    try:
        return _Digest().add(one).hexdigest() == _Digest().add(other).hexdigest()
    except Exception:
        return False


def _read(entry: str) -> tuple[Any] | None:
    with contextlib.suppress(Exception), open(entry, "rb") as file:  # Whatever is wrong with it, it is made anew.
        if all(_stamp(*path) == stamp for path, stamp in pickle.load(file).items()):
            return (pickle.load(file),)
    return None


def _compute_and_store(function: Any, args: Any, kwargs: Any, inputs: _Digest, entry: str) -> tuple[Any, float]:
    _watch_files()
    draws, tracer = random_state(), sys.gettrace()
    files = {(text, False): _stamp(text, False) for text in inputs.texts if os.path.splitext(text)[1] or "/" in text}
    _running.files, _running.is_repeatable = files, tracer is None  # A debugger keeps its trace.
    _note_files(inputs.texts)
    began = time.perf_counter()
    sys.settrace(tracer or _on_call)
    try:
        result = function(*args, **kwargs)
    finally:
        sys.settrace(tracer)
        _running.files = None
    seconds, after = time.perf_counter() - began, _Digest.of_call(function, args, kwargs)
    # A file that has just been written could change again within the same tick of its clock.
    is_settled = all(abs(time.time() - stamp[1] / 1e9) > 2 for stamp in files.values() if stamp)
    is_pure = _running.is_repeatable and after and after.hexdigest() == inputs.hexdigest() and draws == random_state()
    if is_pure and is_settled:
        with contextlib.suppress(Exception):  # Not everything can be pickled.
            content = io.BytesIO()
            pickle.dump(files, content)
            _Pickler(content, 5).dump(result)
            if content.tell() < 1e5 + READ_RATE * seconds:
                _write(entry, content.getbuffer())
    return result, seconds


def _note_files(values: Iterable[object]) -> None:
    for value in values:
        if isinstance(value, (str, os.PathLike)) and os.path.isfile(value):
            source(value)


def _on_call(frame: types.FrameType, *_: object) -> Any:
    """Follows your functions, and what they call, for paths that may go to native code and for errors."""
    is_yours = not _is_of_library(frame.f_code.co_filename)
    if not is_yours and (not frame.f_back or _is_of_library(frame.f_back.f_code.co_filename)):
        return None

    def on_event(frame: types.FrameType, event: str, value: Any) -> Any:
        # The result may be a stand-in for a file that could not be read this once.
        if event == "exception" and is_yours and value[0] is not StopIteration:
            _running.is_repeatable = False
        _note_files([value, *frame.f_locals.values()] if is_yours else [value])
        return on_event

    frame.f_trace_lines = False
    return on_event(frame, "call", None)


def _write(entry: str, content: memoryview) -> None:
    unfinished, no_room = f"{entry}.{os.urandom(8).hex()}", os.path.join(FOLDER, "disk-was-full")
    try:
        if not os.path.isdir(os.path.dirname(entry)):
            os.makedirs(os.path.dirname(entry), exist_ok=True)
            with open(os.path.join(FOLDER, ".gitignore"), "w") as ignored:
                ignored.write("*\n")
        disk = shutil.disk_usage(FOLDER)
        if disk.free - len(content) > min(disk.total / 10, RESERVED_BYTES) and not os.path.exists(no_room):
            with open(unfinished, "wb") as file:
                file.write(content)
            os.replace(unfinished, entry)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.remove(unfinished)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # The next checkpoint needs the room.
            shutil.rmtree(FOLDER, ignore_errors=True)
            os.makedirs(no_room, exist_ok=True)
            warnings.warn(f"The disk is full, so nothing is cached until you delete {FOLDER}.", stacklevel=1)


def _stamp(path: str, is_listed: bool) -> tuple[int, ...] | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    is_only_named = stat.S_ISDIR(found.st_mode) and not is_listed
    return () if is_only_named else (found.st_size, found.st_mtime_ns, found.st_ctime_ns)


@functools.cache
def _watch_files() -> None:
    def on_event(event: str, given: tuple[Any, ...]) -> None:
        files = getattr(_running, "files", None)
        if files is None:
            return
        if event in ("open", "os.listdir", "os.scandir") and not isinstance(given[0], int):
            path = (os.fsdecode(given[0] or "."), event != "open")
            files.setdefault(path, _stamp(*path))
            if event == "open" and (given[2] & (os.O_WRONLY | os.O_RDWR) or path[0].startswith("/dev/urandom")):
                _running.is_repeatable = False
        elif event == "subprocess.Popen" and isinstance(given[1], list) and "-c" not in given[1]:
            _note_files(given[1])
        elif event.startswith(_UNREPEATABLE):
            _running.is_repeatable = False

    sys.addaudithook(on_event)


def random_state() -> bytes:
    """Of the generators that Python, NumPy and PyTorch keep for the whole process."""
    python, numpy, torch = map(sys.modules.get, ("random", "numpy.random", "torch"))
    of_torch = torch and torch.get_rng_state().view(torch.int64).tolist()
    return pickle.dumps((python and python.getstate(), numpy and numpy.get_state(), of_torch))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A tensor's own pickle is slow, and holds all of the storage that it is a view of."""
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor:
            return torch.from_numpy, (value.numpy(),)
        return NotImplemented


class _Digest:
    """Of values, and of your functions with all that they read. A library's code counts by its name and version."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256(sys.version.encode())
        self._seen: dict[object, tuple[int, object]] = {}
        #: The strings in it, since any may name a file.
        self.texts: list[str] = []

    @staticmethod
    def of_call(function: Any, args: Any, kwargs: Any) -> _Digest | None:
        """None where it reads something that cannot be compared, such as an open file or a random generator."""
        code, digest = function.__code__, _Digest()
        named = dict(zip(code.co_varnames[: code.co_argcount], args))
        try:
            digest._add_function(function, named)
            return digest.add((args[len(named) :], kwargs)) if kwargs or len(args) > len(named) else digest
        except Exception:
            return None

    def hexdigest(self) -> str:
        return self._hash.hexdigest()[:40]

    def _put(self, text: object) -> None:
        self._hash.update(f"{text!a};".encode())

    def add(self, value: Any) -> _Digest:
        kind = type(value)
        if kind is str or kind.__module__.startswith("pathlib"):
            self._put((kind.__name__, str(value)))
            self.texts.append(str(value))
        elif kind in _PLAIN:
            self._put(value)
        elif kind in (tuple, list, dict, set, frozenset):
            self._put((kind.__name__, len(value)))
            for item in value.items() if kind is dict else value if kind in (tuple, list) else sorted(value, key=repr):
                self.add(item)
        elif name := isinstance(value, (type, types.FunctionType, types.ModuleType)) and _name_in_library(value):
            self._put(name)
        elif self._is_new(id(value), value):
            self._add_object(value)
        return self

    def _is_new(self, identity: object, kept_alive: object) -> bool:
        count = len(self._seen)
        number = self._seen.setdefault(identity, (count, kept_alive))[0]
        self._put(number)
        return number == count

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        # A memoised function reads its files only for its first caller.
        is_memoised = hasattr(kind, "cache_info") and not _is_library(value)
        if kind is types.ModuleType or is_memoised or (kind is Steps and not value.steps):
            raise TypeError
        if kind is types.FunctionType:
            self._add_function(value, {})
        elif kind is types.MethodType and type(value.__func__) is types.FunctionType and not _is_library(value):
            self._add_function(value.__func__, dict.fromkeys(value.__code__.co_varnames[:1], value.__self__))
        elif kind in (types.MethodType, types.BuiltinFunctionType):
            self.add((value.__name__, value.__self__))
        elif kind in (staticmethod, classmethod, property, functools.cached_property):
            self.add([getattr(value, name, None) for name in ("__func__", "fget", "func")])
        elif isinstance(value, type):
            members = [(name, each) for name, each in vars(value).items() if callable(each) or name[:2] != "__"]
            self.add((value.__name__, value.__bases__, [each for each in members if each[0] != "_abc_impl"]))
        elif kind.__name__ == "ndarray" and not value.dtype.hasobject:
            self._put((value.dtype, value.shape))
            self._hash.update(value.tobytes())
            self.texts += value.ravel().tolist() if value.dtype.kind == "U" else []
        elif kind.__module__.startswith("torch") and hasattr(kind, "numpy") and kind.__name__ != "Generator":
            self.add((kind, value.numpy()))
        else:
            parts: Any = (
                copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
            )
            lazy = [list(each) if isinstance(each, Iterator) else each for each in parts[3:]]
            self.add(
                (kind, parts, getattr(value, "__wrapped__", None)) if type(parts) is str else (kind, parts[:3], lazy)
            )

    def _add_function(self, function: Any, given: dict[str, Any]) -> None:
        code = function.__code__
        if not self._is_new((code, id(function), *map(id, given.values())), (function, given)):
            return
        digest, reads = _read_code(code)
        self._hash.update(digest)
        if function.__defaults__ or function.__kwdefaults__:
            self.add((function.__defaults__, function.__kwdefaults__))
        names = {name: cell.cell_contents for name, cell in zip(code.co_freevars, function.__closure__ or ())} | given
        for is_global, root, *attributes in reads:
            scope = function.__globals__ if is_global else names
            if root == "super":
                self.add(given)
            elif root in scope:
                value = scope[root]
                with contextlib.suppress(AttributeError):
                    for attribute in attributes:
                        value = getattr(value, attribute)
                self.add(dict(os.environ) if value is os.getenv else value)


def _is_library(value: Any) -> bool:
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    file = getattr(getattr(value, "__code__", None), "co_filename", None) or getattr(module, "__file__", None)
    return _is_of_library(file) if file else getattr(module, "__name__", "") != "__main__"


@functools.cache
def _is_of_library(file: str) -> bool:
    # While stallcheck measures the script, its wrappers stand for a library's functions.
    is_standard = file.startswith((os.path.dirname(os.__file__), "<frozen"))
    return is_standard or "-packages" in file or "stallcheck_probe" in file or file == __file__


@functools.lru_cache(maxsize=4096)
def _name_in_library(value: Any) -> str | None:
    module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__ or ""
    name = getattr(value, "__qualname__", "")
    if any(module == each or module.startswith(f"{each}.") for each in _RANDOM) or name == "Generator":
        raise TypeError
    if module == __name__ and not hasattr(value, "__wrapped__"):
        return name
    # A wrapper or a closure may hold code and values of yours.
    wrapped = getattr(value, "__wrapped__", None)
    if not _is_library(value) or "<locals>" in name or (wrapped and not _name_in_library(wrapped)):
        return None
    return f"{module}.{name} {getattr(sys.modules.get(module.partition('.')[0]), '__version__', '')}"


@functools.cache
def _read_code(code: types.CodeType) -> tuple[bytes, list[tuple[Any, ...]]]:
    """A digest that leaves out line numbers, and the names that it reads, each with its attributes."""
    constants: list[object] = []
    reads: set[tuple[Any, ...]] = set()
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            each, inner = _read_code(each)
            reads.update(inner)
        constants.append(sorted(each, key=repr) if isinstance(each, frozenset) else each)
    chain: tuple[Any, ...] = ()
    for step in dis.get_instructions(code):
        if chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain += (step.argval,)
        elif step.opname != "EXTENDED_ARG":
            reads.add(chain)
            chain = ()
            if any(f"LOAD_{scope}" in step.opname for scope in ("FAST", "GLOBAL", "DEREF", "NAME")):
                *others, last = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                reads.update((False, name) for name in others)
                chain = ("GLOBAL" in step.opname or "NAME" in step.opname, last)
            is_own_import = step.opname == "IMPORT_NAME" and not _is_library(sys.modules[step.argval])
            if is_own_import or chain[1:] in (("eval",), ("exec",), ("globals",), ("locals",)):
                raise TypeError
    return hashlib.sha256(ascii((code.co_code, constants, code.co_names)).encode()).digest(), sorted(reads - {()})
