"""The places that are not guarded like the rest: the private folder, caches and allowed paths."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from . import real, state

GUARDED, PRIVATE, ALLOWED, COMPILE_CACHE = range(4)

_TEXT_SUFFIXES = (".csv", ".json", ".jsonl", ".lock", ".log", ".md", ".out", ".tsv", ".txt", ".yaml", ".yml")

# Variables that name a download cache itself.
_DOWNLOAD_VARIABLES = (
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "HF_MODULES_CACHE",
    "HF_ASSETS_CACHE",
    "HF_XET_CACHE",
    "TRANSFORMERS_CACHE",
    "SENTENCE_TRANSFORMERS_HOME",
    "TIKTOKEN_CACHE_DIR",
    "KAGGLEHUB_CACHE",
)

_allowed: list[str] = []
_resolved: dict[str, str] = {}


def configure(allowed: list[str]) -> None:
    _allowed[:] = [os.path.realpath(os.path.join(state.launch_folder, path)) for path in allowed]


def looks_like_text(name: str) -> bool:
    return name.lower().endswith(_TEXT_SUFFIXES)


def contains(root: str, path: str) -> bool:
    return os.path.normcase(path + os.sep).startswith(os.path.normcase(root.rstrip(os.sep) + os.sep))


def zone_of(path: str) -> tuple[int, str]:
    """The zone of a resolved path, and the root that puts it there."""
    private = os.path.dirname(state.scratch)
    if contains(private, path):
        return PRIVATE, private
    for zone, root in _roots():
        # Once locked, a missing root can no longer be made.
        if contains(root, path) and (not state.table[state.LOCKED] or real.status(root)):
            return zone, root
    if "__pycache__" in path.split(os.sep) and not state.table[state.LOCKED]:
        return COMPILE_CACHE, ""
    return GUARDED, ""


def writable_roots() -> list[str]:
    return [os.path.dirname(state.scratch), *(root for _, root in _roots())]


def prepare_for_lock() -> None:
    """The kernel grants only paths that exist."""
    for path in _allowed:
        if real.status(path) is None:
            try:
                if not os.path.splitext(path)[1]:
                    real.make_folders(path)
                elif looks_like_text(path):
                    real.make_folders(os.path.dirname(path))
                    real.touch(path)
            except OSError:
                continue  # Writes there will be diverted.
    if "torch" in sys.modules:
        with suppress(OSError):
            real.make_folders(_inductor_default())
    for variable, path in _compile_caches().items():
        root = _cache_root(path)
        if root is None or real.status(root) is None:
            os.environ[variable] = os.path.join(state.scratch, "caches", variable.lower())
            real.make_folders(os.environ[variable])


_last_roots: tuple[object, list[tuple[int, str]]] = (None, [])


def _roots() -> list[tuple[int, str]]:
    global _last_roots
    # Scripts set cache variables as they go. Decoding the environment on each write would be slow.
    environment = getattr(os.environ, "_data", os.environ)
    if _last_roots[0] != environment:
        caches = [(COMPILE_CACHE, path) for path in (_inductor_default(), *_compile_caches().values())]
        caches += [(ALLOWED, path) for path in _download_caches()]
        roots = [(zone, root) for zone, path in caches if (root := _cache_root(path))]
        _last_roots = (dict(environment), roots + [(ALLOWED, path) for path in _allowed])
    return _last_roots[1]


def _cache_root(path: str) -> str | None:
    """None for a cache at the working folder or above, which would leave the whole project unguarded."""
    if path not in _resolved:
        _resolved[path] = os.path.realpath(os.path.expanduser(path))
    return None if contains(_resolved[path], state.launch_folder) else _resolved[path]


def _setting(variable: str, *default: str) -> str:
    return os.environ.get(variable) or os.path.join(*default)


def _download_caches() -> list[str]:
    # Only the libraries' own subfolders: people point these variables at disks that hold their checkpoints too.
    cache = _setting("XDG_CACHE_HOME", "~", ".cache")
    hugging_face = _setting("HF_HOME", cache, "huggingface")
    return [
        *(os.path.join(hugging_face, name) for name in ("hub", "datasets", "modules", "assets", "xet", "evaluate")),
        *(os.path.join(cache, name) for name in ("clip", "whisper", "kagglehub", "pip", "uv")),
        *(os.environ[variable] for variable in _DOWNLOAD_VARIABLES if os.environ.get(variable)),
        os.path.join(_setting("TORCH_HOME", cache, "torch"), "hub"),
        os.path.join(_setting("KERAS_HOME", "~", ".keras"), "datasets"),
        *(["/dev/shm"] if sys.platform == "linux" else []),
    ]


def _compile_caches() -> dict[str, str]:
    cache = _setting("XDG_CACHE_HOME", "~", ".cache")
    defaults = {
        "TORCHINDUCTOR_CACHE_DIR": (_inductor_default(),),
        "TORCH_EXTENSIONS_DIR": (cache, "torch_extensions"),
        "PYTORCH_KERNEL_CACHE_PATH": (cache, "torch", "kernels"),
        "TRITON_HOME": ("~",),
        "CUDA_CACHE_PATH": ("~", ".nv", "ComputeCache"),
        "CUPY_CACHE_DIR": ("~", ".cupy", "kernel_cache"),
        "MIOPEN_CUSTOM_CACHE_DIR": (cache, "miopen"),
        "MPLCONFIGDIR": (cache, "matplotlib"),
    }
    caches = {variable: _setting(variable, *default) for variable, default in defaults.items()}
    caches["TRITON_HOME"] = os.path.join(caches["TRITON_HOME"], ".triton")
    for variable in ("TRITON_CACHE_DIR", "NUMBA_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "PYTHONPYCACHEPREFIX"):
        if os.environ.get(variable):
            caches[variable] = os.environ[variable]
    return caches


def _inductor_default() -> str:
    """Precompiled headers go here whatever TORCHINDUCTOR_CACHE_DIR says."""
    return os.path.join(_setting("TMPDIR", _setting("TEMP", _setting("TMP", "/tmp"))), f"torchinductor_{_user()}")


def _user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, ImportError, OSError):  # A container's user may have no name.
        return "unknown_user"
