"""Finds the thread pools that a worker's libraries would use: `Pool` in `src/recording/inspection.rs`."""

from __future__ import annotations

import contextlib
import sys

_ASKED = {"torch": "get_num_threads", "cv2": "getNumThreads", "pyarrow": "cpu_count"}
# NumPy's and SciPy's wheels each rename OpenBLAS's symbols.
_BLAS_GETTERS = [f"{a}openblas_get_num_threads{b}" for a in ("", "scipy_") for b in ("", "64_")]
_BLAS_USERS = ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath", "scipy.linalg._fblas")


def with_several_threads() -> list[str]:
    found = []
    for name, getter in _ASKED.items():
        with contextlib.suppress(KeyError, AttributeError):
            if getattr(sys.modules[name], getter)() > 1:
                found.append(name)
    return found + ["blas"] * (_blas_threads() > 1)


def _blas_threads() -> int:
    import ctypes

    most = 1
    # A library's handle also finds the symbols of those that it links to.
    for name in _BLAS_USERS:
        with contextlib.suppress(KeyError, OSError, TypeError):
            library = ctypes.CDLL(vars(sys.modules[name])["__file__"])
            for getter in (*_BLAS_GETTERS, "MKL_Get_Max_Threads"):
                if hasattr(library, getter):
                    most = max(most, getattr(library, getter)())
    return most
