"""Finds and caps the thread pools that a worker's libraries would use: `Pool` in `src/recording/inspection.rs`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Callable

from .. import link, messages
from ..hooks import Undo

CAP_FLAG = "cap-threads"
_ASKED: dict[messages.Pool, str] = {"torch": "get_num_threads", "cv2": "getNumThreads", "pyarrow": "cpu_count"}
# NumPy's and SciPy's wheels each rename OpenBLAS's symbols.
_OPENBLAS = [f"{a}openblas_{{}}_num_threads{b}" for a in ("", "scipy_") for b in ("", "64_")]
_BLAS_USERS = ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath", "scipy.linalg._fblas")


def with_several_threads() -> list[messages.Pool]:
    found: list[messages.Pool] = []
    for name, getter in _ASKED.items():
        with contextlib.suppress(KeyError, AttributeError):
            if getattr(sys.modules[name], getter)() > 1:
                found.append(name)
    return [*found, "blas"] if any(count() > 1 for count in _blas_functions("get", "MKL_Get_Max_Threads")) else found


def request_cap(*_: object) -> Undo:
    """Has the workers that start from now on hold their pools to one thread."""
    link.set_flag(CAP_FLAG)
    return lambda: link.set_flag(CAP_FLAG, False)


def cap_if_requested() -> None:
    if link.flag_is_set(CAP_FLAG):
        sys.modules["torch"].set_num_threads(1)
        if cv2 := sys.modules.get("cv2"):
            cv2.setNumThreads(1)
        for set_count in _blas_functions("set", "MKL_Set_Num_Threads"):
            set_count(1)


def _blas_functions(verb: str, of_mkl: str) -> Iterator[Callable[..., int]]:
    import ctypes

    symbols = [*(each.format(verb) for each in _OPENBLAS), of_mkl]
    # A library's handle also finds the symbols of those that it links to.
    for name in _BLAS_USERS:
        with contextlib.suppress(KeyError, OSError, TypeError):
            library = ctypes.CDLL(vars(sys.modules[name])["__file__"])
            yield from (getattr(library, symbol) for symbol in symbols if hasattr(library, symbol))
