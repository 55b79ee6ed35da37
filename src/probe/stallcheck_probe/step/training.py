"""The modules and optimizers that the step is made of, and their switches: `StepFacts` in `src/recording/step.rs`."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Callable

from .. import frames, hooks, messages, pytorch
from ..hooks import Around
from ..process import process
from . import devices

_MAX_ROOTS = 256
# Gradients are looked at after this many backward passes, each in another window.
_LOOKS = 8
FUSABLE = ("Adam", "AdamW", "SGD", "Adagrad")
_WRAPPERS = ("DistributedDataParallel", "DataParallel", "FullyShardedDataParallel", "FSDP", "DeepSpeed")

#: Every optimizer that exists, with the user's line that made it.
optimizers: weakref.WeakKeyDictionary[pytorch.Optimizer, messages.Place | None] = weakref.WeakKeyDictionary()

_roots: dict[int, pytorch.Module] = {}
_places: dict[str, messages.Place | None] = {}
_debug_modes: set[messages.DebugMode] = set()
_untrained: dict[int, pytorch.Tensor] = {}


def install(torch: ModuleType) -> None:
    anomaly = torch.autograd.anomaly_mode
    for kind in (anomaly.detect_anomaly, anomaly.set_detect_anomaly):
        _note_place_of(kind, "anomaly")
    _note_place_of(torch.autograd.profiler.profile, "profiler")
    _note_place_of(torch.optim.lr_scheduler.ReduceLROnPlateau, "plateau")


def _note_place_of(kind: type, mode: str) -> None:
    def note(_: object) -> None:
        if mode not in _debug_modes:
            _places[mode] = frames.own_caller()

    hooks.before(kind, "__init__", note)


def note_root(module: pytorch.Module) -> None:
    """The loop itself has called this module, with gradients on."""
    if len(_roots) < _MAX_ROOTS:
        _roots[id(module)] = module
    process.uses_autocast |= is_autocasting(sys.modules["torch"])


def note_backward(torch: ModuleType) -> None:
    """Just after one, since a switch may be on only inside the step, and gradients may be gone by its end."""
    if torch.is_anomaly_enabled():
        _debug_modes.add("anomaly")
    if process.gradient_look_is_due and _roots and optimizers:
        process.gradient_looks, process.gradient_look_is_due = process.gradient_looks + 1, False
        _untrained.update((id(each), each) for each in parameters() if each.requires_grad and each.grad is not None)


def roots() -> list[pytorch.Module]:
    return list(_roots.values()) or ([] if process.model is None else [process.model])


def compilable() -> list[pytorch.Module]:
    """Dynamo skips the frames of DDP's wrapper, and with them a model that is made of PyTorch's own modules."""
    return [root.module if type(root).__name__ == "DistributedDataParallel" else root for root in roots()]


def modules() -> list[pytorch.Module]:
    return list({id(module): module for root in roots() for module in root.modules()}.values())


def parameters() -> list[pytorch.Tensor]:
    return list({id(each): each for root in roots() for each in root.parameters()}.values())


def held() -> list[pytorch.Tensor]:
    groups = (group for optimizer in list(optimizers) for group in optimizer.param_groups)
    return [each for group in groups for each in group["params"]]


def untrained() -> list[pytorch.Tensor]:
    """The parameters that get gradients for nothing."""
    if process.builds_graph and not process.trains:
        return [each for each in parameters() if each.requires_grad]
    kept = set(map(id, held()))
    return [each for key, each in _untrained.items() if key not in kept]


def fusable() -> list[pytorch.Optimizer]:
    """Where the script has chosen no implementation, and PyTorch has a fused one. The largest comes first."""
    if _clips_under_amp():
        return []
    tables = (module for module in modules() if vars(module).get("sparse") is True)
    sparse = {id(each) for module in tables for each in module.parameters()}

    def suits(parameter: pytorch.Tensor) -> bool:
        return type(parameter).__name__ == "Parameter" and parameter.is_floating_point() and id(parameter) not in sparse

    def is_open(group: dict[str, Any]) -> bool:
        is_chosen = group.get("fused", True) or group.get("foreach") is not None or group.get("differentiable")
        return not is_chosen and all(map(suits, group["params"]))

    stock = (each for each in list(optimizers) if type(each).__module__.startswith("torch.optim."))
    found = (each for each in stock if type(each).__name__ in FUSABLE and all(map(is_open, each.param_groups)))
    return sorted(found, key=lambda each: -sum(one.numel() for group in each.param_groups for one in group["params"]))


def _clips_under_amp() -> bool:
    """Lightning then refuses an optimizer that unscales its own gradients, as a fused one does."""
    stack = frames.outwards(sys._getframe())
    of_trainer = (frame for frame in stack if frame.f_globals.get("__name__", "").endswith("trainer.trainer"))
    trainer: Any = next((frame.f_locals.get("self") for frame in of_trainer), None)
    precision = type(getattr(trainer, "precision_plugin", None))
    is_mixed = any(kind.__name__.startswith("MixedPrecision") for kind in precision.__mro__)
    return is_mixed and bool(trainer.gradient_clip_val)


def spreads_over_threads() -> bool:
    """As `DataParallel` does on several GPUs. Hooks and dispatch modes follow only one thread."""
    return any(type(each).__name__ == "DataParallel" and len(each.device_ids) > 1 for each in modules())


def facts(torch: ModuleType, trains: bool) -> messages.StepFacts:
    process.gradient_look_is_due = process.gradient_looks < _LOOKS
    if not trains:
        _watch_for_graph()
    if getattr(torch.autograd.profiler, "_is_profiler_enabled", False):
        _debug_modes.add("profiler")
    if devices.cuda_in_use() and os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
        _debug_modes.add("launch_blocking")
    weights = [each for each in parameters() if not torch.nn.parameter.is_lazy(each)]
    filters = [each for each in weights if each.dim() == 4]
    is_channels_last = all(each.is_contiguous(memory_format=torch.channels_last) for each in filters)
    optimizer = next(iter(fusable() or list(optimizers)), None)
    return {
        "has_modules": bool(roots()),
        "parameter_bytes": sum(each.numel() * each.element_size() for each in weights),
        "debug_switches": [{"mode": mode, "place": _places.get(mode)} for mode in sorted(_debug_modes)],
        "unheld": _describe_untrained(weights),
        "optimizer": _describe_optimizer(optimizer) if optimizer else None,
        "plateau_scheduler": _places.get("plateau"),
        "can_fuse": bool(fusable()),
        "channels_last": is_channels_last if filters else None,
        "autocast": process.uses_autocast,
        "deterministic": bool(torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()),
        "in_several_threads": spreads_over_threads(),
        "is_wrapped": any(type(root).__name__.startswith(_WRAPPERS) for root in roots()),
    }


def distinct_groups(optimizer: pytorch.Optimizer) -> int:
    """How many different settings its parameter groups have. A group's label is no setting."""

    def settings(group: dict[str, object]) -> str:
        kept = (name for name in sorted(group) if name not in ("params", "param_names", "name"))
        # Reading a tensor would wait for the GPU.
        return repr([(name, id(group[name]) if hasattr(group[name], "shape") else group[name]) for name in kept])

    return len(set(map(settings, optimizer.param_groups)))


def _describe_optimizer(optimizer: pytorch.Optimizer) -> messages.Optimizer:
    return {
        "name": type(optimizer).__name__,
        "place": optimizers[optimizer],
        "groups": len(optimizer.param_groups),
        "distinct_groups": distinct_groups(optimizer),
    }


def _describe_untrained(weights: list[pytorch.Tensor]) -> messages.Untrained | None:
    idle = {id(each): each.numel() for each in untrained()}
    if not idle:
        return None
    owners = [
        (root, name.partition(".")[0]) for root in roots() for name, each in root.named_parameters() if id(each) in idle
    ]
    # The parts of a Sequential have only numbers.
    names = (f"{type(getattr(root, name)).__name__} [{name}]" if name.isdigit() else name for root, name in owners)
    return {
        "share": sum(idle.values()) / max(sum(each.numel() for each in weights), 1),
        "names": list(dict.fromkeys(names))[:12],
    }


def _watch_for_graph() -> None:
    """In a loop that does not train: looks at one call of the model."""
    if process.builds_graph is not None or process.model is None:
        return
    process.builds_graph = False

    def look(*_: object) -> None:
        process.builds_graph = bool(sys.modules["torch"].is_grad_enabled())
        hook.remove()

    hook = process.model.register_forward_hook(look)


def before_updates(hook: Around) -> Any:
    """Returns PyTorch's handle, which takes the hook off at the end of a `with`."""
    return sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(hook)


@contextlib.contextmanager
def after_updates(hook: Around) -> Iterator[None]:
    """A loop with no loader takes its orders inside PyTorch's list of hooks, which must not change meanwhile."""
    process.update_listeners.append(hook)
    try:
        yield
    finally:
        process.update_listeners.remove(hook)


def compiling_test(torch: ModuleType) -> Callable[[], bool]:
    """What says whether `torch.compile` is tracing the caller."""
    return getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)


def is_autocasting(torch: ModuleType) -> bool:
    try:
        return bool(torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"))
    except TypeError:  # Before PyTorch 2.4.
        return bool(torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled())


def is_compiled() -> bool:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return bool(counters.get("stats", {}).get("unique_graphs"))
