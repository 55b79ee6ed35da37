"""Waits for accelerators, without ever being the first to start one."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from types import ModuleType
from typing import Any

from .. import hooks, messages
from ..hooks import Undo

# Set once the model's parameters are known to be on another kind of accelerator, such as `mps`.
other_backend: str | None = None
# Set once a Keras model is known to be on one of TensorFlow's accelerators.
uses_tensorflow = False


def cuda() -> Any:
    """`torch.cuda` if the script has started it, else None."""
    module = sys.modules.get("torch.cuda")
    return module if module and module.is_initialized() else None


@functools.cache
def other_gpu(torch: ModuleType) -> messages.OtherGpu | None:
    """A GPU that NVML does not know."""
    if torch.backends.mps.is_available():
        return "mps"
    return "rocm" if torch.version.hip and torch.cuda.device_count() else None


def abilities() -> messages.GpuAbilities | None:
    """Of the GPU in use."""
    if other_backend == "mps":
        # Whether bfloat16 works depends on the release of macOS, so it is left to a trial.
        return {"name": "Apple GPU", "tensor_cores": False, "bfloat16": True, "tf32": False}
    if not (used := cuda_in_use()):
        return None
    card = cuda().get_device_properties(used[0])
    if sys.modules["torch"].version.hip:
        # CDNA, and RDNA from its third generation on.
        has_units = bool(re.match(r"gfx(908|90a|9[45]|1[1-9])", getattr(card, "gcnArchName", "")))
        return {"name": card.name, "tensor_cores": has_units, "bfloat16": has_units, "tf32": False}
    # The GTX 16 series has the compute capability but not the cores.
    has_units, is_ampere = card.major >= 7 and "GTX" not in card.name, card.major >= 8
    return {"name": card.name, "tensor_cores": has_units, "bfloat16": is_ampere, "tf32": is_ampere}


def cuda_in_use() -> list[int]:
    """Synchronising any other device would create a context on it, which takes memory."""
    module = cuda()
    if not module:
        return []
    with contextlib.suppress(Exception):
        return [index for index in range(module.device_count()) if module.memory_reserved(index)]
    return []


def cuda_index() -> int | None:
    """Of the one GPU in use, which need not be the current one."""
    used = cuda_in_use()
    return used[0] if len(used) == 1 else None


def event(index: int) -> Any:
    """One that times the work sent to this GPU so far."""
    module = cuda()
    made = module.Event(enable_timing=True)
    made.record(module.current_stream(index))
    return made


def seconds_between(start: Any, end: Any) -> float:
    """Of two events, or of two readings of the clock."""
    return float(end - start if isinstance(start, float) else start.elapsed_time(end) / 1000)


def has_work_queued() -> bool:
    with contextlib.suppress(Exception):
        return not all(cuda().current_stream(index).query() for index in cuda_in_use())
    return False


def allocations() -> int:
    """How many times the script has been given memory on a GPU."""
    with contextlib.suppress(Exception):
        return sum(cuda().memory_stats(index).get("allocation.all.allocated", 0) for index in cuda_in_use())
    return 0


def asynchronous() -> bool:
    return bool(cuda() or other_backend or uses_tensorflow or "jax" in sys.modules)


def synchronize_tensorflow() -> None:
    if uses_tensorflow:
        sys.modules["tensorflow"].test.experimental.sync_devices()


def synchronize() -> None:
    synchronize_tensorflow()
    if module := cuda():
        used = cuda_in_use()
        # An error here is the script's own kernel failing, and its next CUDA call raises it again.
        with contextlib.suppress(RuntimeError):
            for index in used:
                module.synchronize(index)
            if not used:
                module.synchronize()
    if other_backend:
        getattr(sys.modules["torch"], other_backend).synchronize()
    if jax := sys.modules.get("jax"):
        bridge = sys.modules.get("jax._src.xla_bridge")
        if getattr(bridge, "_backends", None):
            for array in jax.live_arrays():
                with contextlib.suppress(RuntimeError):  # Donated to a later step.
                    array.block_until_ready()


def uses_tf32(backend: Any) -> bool:
    """Since PyTorch 2.9 the older switch raises once the newer one has been set."""
    try:
        return bool(backend.fp32_precision == "tf32")
    except (AttributeError, AssertionError):  # The second is that of PyTorch 2.0 and 2.1.
        return bool(backend.allow_tf32)


def allow_tf32(*_: object) -> Undo:
    matmul = sys.modules["torch"].backends.cuda.matmul
    try:
        return hooks.assign(matmul, "allow_tf32", True)
    except RuntimeError:  # The script has used the newer switch, and PyTorch refuses a mix.
        return hooks.assign(matmul, "fp32_precision", "tf32")
