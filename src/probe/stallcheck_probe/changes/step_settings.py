"""Changes how the step is computed. Each function returns what undoes it."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from .. import batches, hooks, pytorch
from ..hooks import Around, Undo
from ..loaders import padding
from ..loaders.source import Source
from ..step import training

# Where `Module.compile` puts what a call of the module runs. PyTorch 2.0 has neither.
_SLOT = "_compiled_call_impl"
_UNSCALES = "_step_supports_amp_scaling"


def _torch() -> Any:
    return sys.modules["torch"]


def call_of(module: pytorch.Module) -> Around:
    call: Around = (getattr(module, _SLOT) or module._call_impl) if hasattr(module, _SLOT) else module.forward
    return call


def around_roots(wrapper: Around) -> Undo:
    """Each call of the model goes to `wrapper(module, call, arguments, keywords)`."""

    def wrapped(module: pytorch.Module, call: Around) -> Around:
        return lambda *arguments, **keywords: wrapper(module, call, arguments, keywords)

    with contextlib.ExitStack() as undo:
        for root in training.roots():
            undo.callback(
                hooks.assign(root, _SLOT if hasattr(root, _SLOT) else "forward", wrapped(root, call_of(root)))
            )
        return undo.pop_all().close


def debug_off(_: Source, mode: str) -> Undo:
    torch = _torch()
    if mode == "profiler":
        torch.autograd._enable_record_function(False)
        return lambda: torch.autograd._enable_record_function(True)
    if mode != "anomaly":
        raise NotImplementedError("CUDA reads this setting only when it starts")
    undo = contextlib.ExitStack()
    undo.callback(torch.set_anomaly_enabled, torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled())
    torch.set_anomaly_enabled(False)
    undo.callback(hooks.assign(torch, "set_anomaly_enabled", lambda *_: None))  # The step itself may switch it on.
    return undo.close


def freeze_untrained(*_: object) -> Undo:
    undo = contextlib.ExitStack()
    for parameter in training.untrained():
        undo.callback(parameter.requires_grad_, True)
        parameter.requires_grad_(False).grad = None
    return undo.close


def fuse_optimizer(*_: object) -> Undo:
    torch = _torch()
    with contextlib.ExitStack() as undo:
        for optimizer in training.fusable():
            for group in (group for group in optimizer.param_groups if group["params"]):
                # Its errors would come in the script's own call, so it first takes a step that nothing depends on.
                dummy = group["params"][0].detach().new_ones(1).requires_grad_()
                dummy.grad = torch.ones_like(dummy)
                rehearsal = type(optimizer)([dummy], lr=1e-3, fused=True)
                training.optimizers.pop(rehearsal, None)
                type(rehearsal).step.__wrapped__(rehearsal)  # Past the hooks, which would count it.
                undo.callback(group.update, fused=group["fused"])
                group["fused"] = True
                # With this GradScaler leaves the unscaling to it, and no longer waits for the GPU.
                if getattr(rehearsal, _UNSCALES, False) and not vars(optimizer).get(_UNSCALES):
                    undo.callback(vars(optimizer).pop, _UNSCALES)
                    setattr(optimizer, _UNSCALES, True)
            for parameter, state in optimizer.state.items():
                if batches.is_tensor(state.get("step")):
                    undo.callback(_move_counter, state, state["step"].device)
                    _move_counter(state, parameter.device)
        return undo.pop_all().close


def _move_counter(state: dict[str, Any], device: object) -> None:
    state["step"] = state["step"].to(device)


def channels_last(*_: object) -> Undo:
    with contextlib.ExitStack() as undo:
        undo.callback(_lay_out, _torch().contiguous_format)
        _lay_out(_torch().channels_last)
        return undo.pop_all().close


def _lay_out(layout: object) -> None:
    if layout == _torch().channels_last and any(each.dim() == 5 for each in training.parameters()):
        raise RuntimeError("the model has 3D convolutions too")
    for root in training.roots():
        root.to(memory_format=layout)
    for state in (state for optimizer in list(training.optimizers) for state in optimizer.state.values()):
        moments = {name: each for name, each in state.items() if batches.is_tensor(each) and each.dim() == 4}
        state.update({name: each.to(memory_format=layout) for name, each in moments.items()})


def autocast(*_: object) -> Undo:
    torch, device = _torch(), training.parameters()[0].device.type

    def widened(array: Any) -> Any:
        return array.float() if batches.is_tensor(array) and array.dtype == torch.bfloat16 else array

    def in_bfloat16(module: pytorch.Module, call: Around, arguments: Any, keywords: Any) -> Any:
        with torch.autocast(device, dtype=torch.bfloat16):
            result = call(*arguments, **keywords)
        return batches.rebuild(result, widened)

    return around_roots(in_bfloat16)


def compile_model(*_: object) -> Undo:
    with contextlib.ExitStack() as undo:
        for root in training.compilable():
            if not hasattr(root, _SLOT):
                raise NotImplementedError("compiling a model in place needs PyTorch 2.1")
            undo.callback(hooks.assign(root, _SLOT, getattr(root, _SLOT)))
            root.compile(options={"fallback_random": True})  # So that dropout draws as it did, for the check.
        return undo.pop_all().close


def trim_padding(source: Source, _: object) -> Undo:
    return hooks.assign(source.ring, "trimmer", padding.Trimmer())
