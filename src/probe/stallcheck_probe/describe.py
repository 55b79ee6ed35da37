"""Gathers `Facts` (`src/recording/facts.rs`) about the script."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
from types import ModuleType

from . import frames, messages, origins, pytorch
from .loaders.selection import Selection
from .loaders.source import Epoch, Source
from .process import process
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


_parameters: list[pytorch.Tensor] = []
_optimizers_seen: set[int] = set()


def note_optimizer(optimizer: pytorch.Optimizer) -> None:
    if id(optimizer) not in _optimizers_seen and len(_optimizers_seen) < 8:
        _optimizers_seen.add(id(optimizer))
        _parameters.extend(p for group in optimizer.param_groups for p in group["params"])


def facts(selection: Selection, epoch: Epoch, fetches_per_step: float) -> messages.Facts:
    """Sizes and lengths are those of the batches that the model takes."""
    source = epoch.source
    rows = source.batch_size() or (source.ring.kept[0][2] if source.ring.kept else None)
    fetches = source.length_seen or epoch.length or source.nominal_length()
    loader: messages.LoaderFacts = {
        **source.facts(),
        "companions": [_label(other) for other in selection.companions],
        "passed_over": [label for label in map(_label, selection.passed_over()) if label != _label(source)],
        "batch_size": rows and max(round(rows * fetches_per_step), 1),
        "batches_per_epoch": fetches and max(round(fetches / fetches_per_step), 1),
        "fetches_per_step": None if fetches_per_step == 1 else fetches_per_step,
        "rebuilding": source.rebuilding,
        "endless": fetches is not None and epoch.length is None and not source.length_seen,
        "queue_depth": max(each.queue_depth() for each in (source, *selection.companions)),
        "batch_shape": list(source.ring.largest_shape),
        "padding": source.ring.padding_facts(),
        "batch_bytes": source.ring.batch_bytes or None,
    }
    return {"software": _software(), "loader": loader, "model": _model(selection)}


def _label(source: Source) -> str:
    place = source.place
    return f"{source.name} at {os.path.basename(place['file'])}:{place['line']}" if place else source.name


def _software() -> messages.Software:
    torch = sys.modules.get("torch")
    on_stack = map(frames.package_of, reversed(frames.outwards(sys._getframe())))
    framework = next((_FRAMEWORKS[name] for name in on_stack if name in _FRAMEWORKS), None)
    return {
        "python": "{}.{}.{}".format(*sys.version_info),
        "torch": str(torch.__version__) if torch else None,
        "cuda": torch.version.cuda if torch else None,
        "other_gpu": devices.other_gpu(torch) if torch else None,
        "framework": process.other_framework[0] if process.other_framework and not _parameters else framework,
        "package": origins.started_package(),
    }


def _model(selection: Selection) -> messages.ModelFacts:
    torch, model = sys.modules.get("torch"), process.model
    if process.other_framework and not _parameters:
        return {"trains": selection.primary_trains and process.trains, **_gpu_facts(), **process.other_framework[1]()}
    if not torch:
        return {}
    parameters = _parameters or (list(itertools.islice(model.parameters(), 50)) if model is not None else [])
    if len(parameters) != process.placement[0]:
        dtype = str(max(parameters, key=lambda p: p.numel()).dtype).replace("torch.", "")
        process.placement = (len(parameters), sorted({str(p.device) for p in parameters}), dtype)
        kinds = {p.device.type for p in parameters} & {"mps", "xpu"}
        devices.other_backend = kinds.pop() if kinds else None
    _, placed_on, precision = process.placement
    if placed_on == ["cpu"] and _computes_on_gpu():
        placed_on = [*placed_on, *(f"cuda:{index}" for index in devices.cuda_in_use())]
    if (devices.cuda() or devices.other_backend) and precision == "float32":
        # A compiled model takes no hook on its layers.
        if_compiled = "mixed" if process.uses_autocast else "float32"
        seen = process.activation_dtype or (if_compiled if training.is_compiled() else None)
        precision = seen and ("float32" if seen == "float32" else "mixed")
    return {
        "name": None if model is None else type(getattr(model, "module", model)).__name__,
        "devices": placed_on,
        "gpu": None if placed_on == ["cpu"] else devices.abilities(),
        "precision": precision,
        "trains": selection.primary_trains and process.trains,
        "threads": torch.get_num_threads(),
        "cudnn_benchmark": bool(torch.backends.cudnn.benchmark),
        "compiled": training.is_compiled(),
        "step": training.facts(torch, process.trains),
        "tf32_products": devices.uses_tf32(torch.backends.cuda.matmul),
        "tf32_convolutions": _tf32_in_convolutions(torch, model),
        **_gpu_facts(),
    }


def _computes_on_gpu() -> bool:
    """With offloading, as in FSDP and ZeRO, the optimizer's parameters are on the CPU and the step is not."""
    if not process.offloads:
        before, process.allocations_seen = process.allocations_seen, devices.allocations()
        process.offloads = before is not None and process.allocations_seen > before
    return process.offloads


@functools.lru_cache(1)
def _convolves(torch: ModuleType, model: pytorch.Module) -> bool:
    return any(isinstance(module, torch.nn.modules.conv._ConvNd) for module in model.modules())


def _tf32_in_convolutions(torch: ModuleType, model: pytorch.Module) -> bool | None:
    cudnn = torch.backends.cudnn
    return devices.uses_tf32(getattr(cudnn, "conv", cudnn)) if model is not None and _convolves(torch, model) else None


def _gpu_facts() -> messages.ModelFacts:
    found: messages.ModelFacts = {}
    if used := devices.cuda_in_use():
        cuda = devices.cuda()
        with contextlib.suppress(Exception):
            found["peak_gpu_bytes"] = max(cuda.max_memory_reserved(index) for index in used)
            # Older PyTorch has no `uuid`.
            uuids = [str(cuda.get_device_properties(index).uuid) for index in used]
            found["gpu_uuids"] = [uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}" for uuid in uuids]
    return found
