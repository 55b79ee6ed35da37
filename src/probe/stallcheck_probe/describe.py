"""Gathers `Facts` (`src/recording/facts.rs`) about the script."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
from typing import Any, Callable

from . import origins
from .loaders import discovery
from .loaders.selection import Selection
from .loaders.source import Epoch, Source
from .step import devices, training

# A module of each framework that is on the stack when it fetches. The outermost one drives the loop.
_FRAMEWORKS = {
    "lightning": "lightning",
    "pytorch_lightning": "lightning",
    "transformers": "transformers",
    "accelerate": "accelerate",
    "fastai": "fastai",
    "ultralytics": "ultralytics",
    "timm": "timm",
}

# The dtype that a layer really produced, once the step has been profiled on a GPU.
activation_dtype: str | None = None
#: Keras or JAX, with the function that describes its model.
other_framework: tuple[str, Callable[[], dict[str, Any]]] | None = None

_parameters: list[Any] = []
_optimizers_seen: set[int] = set()
_placement: tuple[int, list[str], str | None] = (0, [], None)
_allocations_seen: int | None = None
_offloads = False


def note_optimizer(optimizer: Any) -> None:
    if id(optimizer) not in _optimizers_seen and len(_optimizers_seen) < 8:
        _optimizers_seen.add(id(optimizer))
        _parameters.extend(p for group in optimizer.param_groups for p in group["params"])


def facts(selection: Selection, epoch: Epoch, fetches_per_step: float) -> dict[str, Any]:
    """Sizes and lengths are those of the batches that the model takes."""
    source = epoch.source
    rows = source.batch_size() or (source.ring.kept[0][2] if source.ring.kept else None)
    fetches = source.length_seen or epoch.length or source.nominal_length()
    loader = {
        **source.facts(),
        "companions": [_label(other) for other in selection.companions],
        "passed_over": [label for label in map(_label, selection.passed_over()) if label != _label(source)],
        "batch_size": rows and max(round(rows * fetches_per_step), 1),
        "batches_per_epoch": fetches and max(round(fetches / fetches_per_step), 1),
        "fetches_per_step": None if fetches_per_step == 1 else fetches_per_step,
        "rebuilding": source.rebuilding,
        "endless": fetches is not None and epoch.length is None and not source.length_seen,
        "queue_depth": max(each.queue_depth() for each in (source, *selection.companions)),
        "batch_shape": source.ring.largest_shape,
        "padding": source.ring.padding_facts(),
        "batch_bytes": source.ring.batch_bytes or None,
    }
    return {"software": _software(), "loader": loader, "model": _model(selection)}


def _label(source: Source) -> str:
    place = source.place
    return f"{source.name} at {os.path.basename(place['file'])}:{place['line']}" if place else source.name


def _software() -> dict[str, Any]:
    torch = sys.modules.get("torch")
    framework, frame = None, sys._getframe().f_back
    while frame:
        framework = _FRAMEWORKS.get(frame.f_globals.get("__name__", "").partition(".")[0], framework)
        frame = frame.f_back
    return {
        "python": "{}.{}.{}".format(*sys.version_info),
        "torch": torch and str(torch.__version__),
        "cuda": torch and torch.version.cuda,
        "other_gpu": torch and devices.other_gpu(torch),
        "framework": other_framework[0] if other_framework and not _parameters else framework,
        "package": origins.started_package(),
    }


def _model(selection: Selection) -> dict[str, Any]:
    global _placement
    torch, model = sys.modules.get("torch"), discovery.model
    if other_framework and not _parameters:
        return {"trains": selection.primary_trains and discovery.trains, **_gpu_facts(), **other_framework[1]()}
    if not torch:
        return {}
    parameters = _parameters or (list(itertools.islice(model.parameters(), 50)) if model is not None else [])
    if len(parameters) != _placement[0]:
        dtype = str(max(parameters, key=lambda p: p.numel()).dtype).replace("torch.", "")
        _placement = (len(parameters), sorted({str(p.device) for p in parameters}), dtype)
        kinds = {p.device.type for p in parameters} & {"mps", "xpu"}
        devices.other_backend = kinds.pop() if kinds else None
    _, placed_on, precision = _placement
    if placed_on == ["cpu"] and _computes_on_gpu():
        placed_on = [*placed_on, *(f"cuda:{index}" for index in devices.cuda_in_use())]
    if (devices.cuda() or devices.other_backend) and precision == "float32":
        # A compiled model takes no hook on its layers.
        seen = activation_dtype or (("mixed" if training.uses_autocast else "float32") if is_compiled() else None)
        precision = seen and ("float32" if seen == "float32" else "mixed")
    return {
        "name": None if model is None else type(getattr(model, "module", model)).__name__,
        "devices": placed_on,
        "gpu": None if placed_on == ["cpu"] else devices.abilities(),
        "precision": precision,
        "trains": selection.primary_trains and discovery.trains,
        "threads": torch.get_num_threads(),
        "cudnn_benchmark": bool(torch.backends.cudnn.benchmark),
        "compiled": is_compiled(),
        "step": training.facts(torch, discovery.trains),
        "tf32_products": uses_tf32(torch.backends.cuda.matmul),
        "tf32_convolutions": _tf32_in_convolutions(torch, model),
        **_gpu_facts(),
    }


def _computes_on_gpu() -> bool:
    """With offloading, as in FSDP and ZeRO, the optimizer's parameters are on the CPU and the step is not."""
    global _allocations_seen, _offloads
    if not _offloads:
        before, _allocations_seen = _allocations_seen, devices.allocations()
        _offloads = before is not None and _allocations_seen > before
    return _offloads


def uses_tf32(backend: Any) -> bool:
    """Since PyTorch 2.9 the older switch raises once the newer one has been set."""
    try:
        return bool(backend.fp32_precision == "tf32")
    except (AttributeError, AssertionError):  # The second is that of PyTorch 2.0 and 2.1.
        return bool(backend.allow_tf32)


@functools.lru_cache(1)
def _convolves(torch: Any, model: Any) -> bool:
    return any(isinstance(module, torch.nn.modules.conv._ConvNd) for module in model.modules())


def _tf32_in_convolutions(torch: Any, model: Any) -> bool | None:
    cudnn = torch.backends.cudnn
    return uses_tf32(getattr(cudnn, "conv", cudnn)) if model is not None and _convolves(torch, model) else None


def _gpu_facts() -> dict[str, Any]:
    found: dict[str, Any] = {}
    if used := devices.cuda_in_use():
        cuda = devices.cuda()
        with contextlib.suppress(Exception):
            found["peak_gpu_bytes"] = max(cuda.max_memory_reserved(index) for index in used)
            # Older PyTorch has no `uuid`.
            uuids = [str(cuda.get_device_properties(index).uuid) for index in used]
            found["gpu_uuids"] = [uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}" for uuid in uuids]
    return found


def is_compiled() -> bool:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return bool(counters.get("stats", {}).get("unique_graphs"))
