"""Where there is no kernel lock, stops the run before it loads native code that could write to the user's files.

A library passes if it is known, or if it calls nothing that could write.
"""

from __future__ import annotations

import _imp
import mmap
import os
import re
from typing import Any

from ..hooks import Around
from . import overlay, real
from .state import state
from .wrapping import Call, calling_module, wrap, wrap_on_import

#: Packages whose native writers the guard diverts.
_DIVERTED = """
    av cv2 faiss h5py lmdb numpy onnxruntime polars polars_runtime_32 polars_runtime_64 polars_runtime_compat pyarrow
    safetensors sentencepiece soundfile soundfile_data tables tokenizers torch torchvision
"""
#: Packages whose native code computes, parses or reads, and writes only through Python or to a cache.
_COMPUTING = """
    aiohttp apex asyncpg bcrypt bitsandbytes blake3 blis blosc2 brotli causal_conv1d_cuda cffi_backend contourpy cramjam
    cryptography cuda cupy cupy_backends cupyx decord flash_attn flash_attn_2_cuda functorch google greenlet grpc hf_xet
    hiredis jax_cuda12_plugin jax_cuda13_plugin jaxlib jiter kornia_rs llvmlite lz4 matplotlib ml_dtypes mmcv msgspec
    nacl numba numcodecs numexpr nvidia optree orjson pandas pil pillow_heif psutil psycopg2 psycopg_binary pycocotools
    pydantic_core pyg_lib pynvml pywt pywintypes rpds scipy selective_scan_cuda shapely simsimd skimage sklearn soxr
    sqlalchemy stringzilla tiktoken torch_cluster torch_scatter torch_sparse torch_spline_conv torchaudio triton ujson
    uvloop win32 xformers yaml zmq zstandard
"""
_KNOWN = frozenset((_DIVERTED + _COMPUTING).split())
# Names end with a zero byte in ELF, Mach-O and PE files alike, and one name may be the tail of another.
_WRITING_CALLS = (
    rb"(?:(?:open|openat|creat|freopen|truncate|mkstemp)(?:64)?(?:_s|_2)?|unlink|unlinkat|remove|rename|renameat|rmdir"
    rb"|mkdir|system|syscall|dlopen|dlsym|posix_spawnp?|execvp?e?|GetProcAddress|NtCreateFile"
    rb"|(?:Create|Delete|Move|Copy|Replace)File(?:Ex|2)?[AW]?)\0|basic_(?:filebuf|o?fstream)|_Fiopen|filesystem"
)
_LIBRARY_NAMES = rb"[\0/](lib[\w.+-]{1,60}\.(?:so[\d.]*|dylib)|[\w.+-]{1,60}\.(?:dll|DLL))(?=\0)"
_RUNTIMES = (
    r"(?i)(lib)?(c|m|dl|rt|pthread|util|stdc\+\+|c\+\+|gcc_s|[gi]?omp\d?|vcomp\d*|System\.B|python[\d.]*t?|c10\w*|torch\w*"
    r"|cuda|nvcuda|cudart\w*|nvml|nvidia-ml|amdhip64|ld-linux\S*|kernel32|ntdll|user32|shell32|advapi32|psapi|pdh|ole32"
    r"|oleaut32|shcore|winmm|ucrtbase|msvc[pr]\w*|vcruntime\w*|api-ms-win\S*|(open|mkl_|c)?blas\w*|mkl_rt)(\.\S+)?"
)
# Beyond this a library is taken to write, unread.
_MOST_BYTES = 32 << 20


def install() -> None:
    if not state.locked:
        wrap(_imp, "create_dynamic", _load_extension)
        wrap_on_import("ctypes", "CDLL.__init__", _load_library)
        wrap_on_import("cffi.api", "FFI.dlopen", _load_library)


def _plain(name: str) -> str:
    return re.split(r"[.-]", name.strip("_"))[0].lower()


def is_allowed(name: str) -> bool:
    return _plain(name) in map(_plain, state.allowed_libraries)


def _load_extension(original: Around, spec: Any, *file: object) -> Any:
    _vet(spec.origin, spec.name.partition(".")[0])
    return original(spec, *file)


def _load_library(original: Around, /, *args: object, **kwargs: object) -> Any:
    name = Call(original, args, kwargs).get(1, "name")
    if isinstance(name, (str, bytes, os.PathLike)) and not re.fullmatch(_RUNTIMES, os.path.basename(os.fsdecode(name))):
        path, caller = os.fsdecode(name), calling_module("ctypes", "cffi")
        # Known packages load their own parts from anywhere. Through torch.ops they load other people's.
        is_own_part = _plain(caller) in (*_KNOWN, "threadpoolctl") and caller != "torch._ops"
        if not is_own_part and not is_allowed(caller):
            _vet(path, _package_of(path) or os.path.basename(path).partition(".")[0])
    return original(*args, **kwargs)


def _package_of(path: str) -> str | None:
    found = re.search(r"(?:site|dist)-packages[/\\]([^/\\.]+)", path)
    return found[1] if found else None


def _vet(path: str, name: str) -> None:
    is_standard = os.path.basename(os.path.dirname(path)) in ("lib-dynload", "DLLs")
    if is_standard or _plain(name) in _KNOWN or is_allowed(name):
        return
    entry = overlay.find(path)
    is_missing = entry.status is None and os.path.dirname(path)
    # A compiler of this run has made it, for a kernel of the model.
    if not is_missing and entry.place not in ("compile_cache", "private") and _may_write(entry.location):
        stop(name, f"It was about to load {name}, whose native code can change files where the guard does not see it")


def stop(name: str, what: str) -> None:
    state.stop(
        f"the script was stopped by the write guard. {what}, and this system has no kernel lock to refuse that.\n"
        f"If the script writes nothing with {name}, or once you have taken those lines out for this run, add "
        f"--allow-library {name}. Whatever it does write is then real."
    )


def _may_write(path: str) -> bool:
    try:
        with real.open_file(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if len(content) > _MOST_BYTES:
                return True
            imports = _imported_names(content)
    except (OSError, ValueError):
        return True
    needed = {name.decode() for name in re.findall(_LIBRARY_NAMES, imports)} - {os.path.basename(path)}
    return bool(re.search(_WRITING_CALLS, imports)) or not all(re.fullmatch(_RUNTIMES, name) for name in needed)


def _imported_names(content: mmap.mmap) -> bytes:
    """The table of dynamic names in a 64-bit ELF file. Of any other file, all that it holds."""
    import struct

    if content[:6] == b"\x7fELF\x02\x01":
        (table,), (size, count) = struct.unpack_from("<Q", content, 40), struct.unpack_from("<HH", content, 58)
        sections = [struct.unpack_from("<4xI16xQQI", content, table + size * number) for number in range(count)]
        for kind, _, _, link in sections:
            if kind == 11:  # SHT_DYNSYM
                _, start, length, _ = sections[link]
                return content[start : start + length]
    return content[:]
