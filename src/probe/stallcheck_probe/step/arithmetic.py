"""Counts the step's arithmetic, and measures the most that its device can do: `Arithmetic` in `src/recording`."""

from __future__ import annotations

import collections
import contextlib
import math
from time import perf_counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .. import batches, messages
from . import devices
from .modules import ModuleClock

try:
    from torch.utils.flop_counter import flop_registry
except ImportError:  # Before PyTorch 2.2 only the operations are counted.
    flop_registry = {}

CAN_COUNT = bool(flop_registry)
# Seconds for one product, from which its start-up no longer matters.
_LONG_PRODUCT = 0.008
_LARGEST_SIDE = 8192
# A step with fewer operations than this is not worth setting against a peak.
_NOTABLE_FLOPS = 1e6
# The name under which PyTorch's formulas take an operation's result.
_RESULT = "out_val" if torch.__version__ >= (2, 4) else "out"


class Counter(TorchDispatchMode):  # type: ignore[misc]
    """Of matrix products, convolutions and attention, by PyTorch's own formulas."""

    supports_higher_order_operators = True

    def __init__(self, clock: ModuleClock) -> None:
        super().__init__()
        self._clock = clock
        self.operations = 0
        self.names: set[str] = set()
        #: By device, dtype, and whether it is a convolution.
        self._flops: dict[tuple[Any, Any, bool], float] = collections.defaultdict(float)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or its first call would import the compiler, which takes seconds.

    def __torch_dispatch__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, packet = kwargs or {}, getattr(function, "_overloadpacket", None)
        if packet is not None and packet not in flop_registry and torch.is_inference_mode_enabled():
            with self:  # Without autograd, nothing has yet split `linear` and its like into products.
                if (result := function.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result, owner = function(*args, **kwargs), self._clock.owner
        self.operations += 1
        flops = 0.0
        if packet is not None and packet in flop_registry:
            with contextlib.suppress(Exception):
                flops, made = _flops(packet, args, kwargs, result), batches.arrays_in(result)[0]
                self._flops[made.device, made.dtype, "conv" in packet.__name__] += flops
                self.names.add(f"aten::{packet.__name__}")
        if owner:
            owner.totals["operations"] += 1
            owner.totals["kernels"] += not (getattr(function, "is_view", False) or "empty" in function.__name__)
            owner.totals["flops"] += flops
        return result

    def findings(self, steps: int) -> messages.Arithmetic:
        found: messages.Arithmetic = {"flops": sum(self._flops.values()) / steps}
        if found["flops"] < _NOTABLE_FLOPS:
            return found
        device, dtype, convolves = max(self._flops, key=lambda kind: self._flops[kind])
        backend = (
            getattr(torch.backends.cudnn, "conv", torch.backends.cudnn) if convolves else torch.backends.cuda.matmul
        )
        has_tf32 = device.type == "cuda" and dtype == torch.float32 and (devices.abilities() or {}).get("tf32")
        with contextlib.ExitStack() as undo:
            if is_tf32 := has_tf32 and devices.uses_tf32(backend):
                undo.callback(devices.allow_tf32())
            found["precision"] = "tf32" if is_tf32 else str(dtype).removeprefix("torch.")
            found["peak"] = peak(device, dtype)
        return {**found, "float32_peak": peak(device, torch.float32) if dtype == torch.float64 else None}


def _flops(packet: Any, args: Any, kwargs: Any, result: Any) -> float:
    if packet is not torch.ops.aten.convolution_backward:
        return float(flop_registry[packet](*args, **kwargs, **{_RESULT: result}))
    # PyTorch's formula counts a grouped convolution as a dense one. Each gradient costs one forward pass.
    (gradient, given, weight), is_transposed, wanted = args[:3], args[7], args[10]
    return float(2 * (given if is_transposed else gradient).numel() * math.prod(weight.shape[1:]) * sum(wanted[:2]))


def peak(device: Any, dtype: object) -> float | None:
    """Operations a second in the quickest of some large matrix products."""
    best, side, long_ones = None, 256, 0
    with contextlib.suppress(RuntimeError), torch.no_grad(), torch.autocast(device.type, enabled=False):
        # The first long one may only have been held up.
        while side <= _LARGEST_SIDE and long_ones < 2:
            matrix = torch.rand(side, side, device=device).to(dtype)
            product = torch.empty_like(matrix)
            seconds = min(_time_product(matrix, product) for _ in range(4))
            best = max(best or 0.0, 2 * side**3 / seconds)
            long_ones += seconds >= _LONG_PRODUCT
            side = side * 3 // 2 // 128 * 128
    return best


def _time_product(matrix: object, product: object) -> float:
    devices.synchronize()
    began = perf_counter()
    torch.mm(matrix, matrix, out=product)
    devices.synchronize()
    return perf_counter() - began
