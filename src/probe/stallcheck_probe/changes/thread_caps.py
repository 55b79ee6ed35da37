"""Holds a worker's thread pools to one thread, for `--tune`."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from typing import Callable

from .. import link

FLAG = "cap-threads"

# NumPy's and SciPy's wheels each rename OpenBLAS's symbols.
_SETTERS = [f"{a}openblas_set_num_threads{b}" for a in ("", "scipy_") for b in ("", "64_")] + ["MKL_Set_Num_Threads"]


def request(*_: object) -> Callable[[], None]:
    """Has the workers that start from now on call `apply`."""
    link.set_flag(FLAG)
    return lambda: link.set_flag(FLAG, False)


def apply() -> None:
    sys.modules["torch"].set_num_threads(1)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(1)
    # A library's handle also finds the symbols of those that it links to.
    for name in ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath", "scipy.linalg._fblas"):
        with contextlib.suppress(KeyError, OSError, TypeError):
            library = ctypes.CDLL(sys.modules[name].__file__)
            for setter in _SETTERS:
                if hasattr(library, setter):
                    getattr(library, setter)(1)
