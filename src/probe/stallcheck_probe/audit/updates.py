"""Writes down each update of the weights, and then takes it back: `Update` in `src/recording/audit.rs`.

So every step starts from the same weights. Left to run on, two correct versions would drift apart within a few steps.
"""

from __future__ import annotations

import math
import sys
import weakref
from types import ModuleType
from typing import Any

from .. import batches, pytorch
from ..state import sketch

# Of each parameter.
_VALUES = 96
# They choose how an update is computed, and not what it is.
IMPLEMENTATION = ("fused", "foreach", "capturable")
# Of batch norms. A running mean may be only rounding.
_STATISTICS = ("running_var", "num_batches_tracked")
# For the noise floor, the weights are moved by this share: some twenty times their own rounding.
_PERTURBATION = 2e-6
# Weights that start at zero would keep the gradient from all that lies before them.
_NUDGE = 0.01


class Updates:
    def __init__(self, torch: ModuleType, perturbs: bool) -> None:
        self._torch, self._perturbs = torch, perturbs
        self.all: list[dict[str, Any]] = []
        self.optimizers: list[Any] = []
        self.modules: weakref.WeakSet[Any] = weakref.WeakSet()
        self.inputs: list[dict[str, Any]] | None = None
        #: What GradScaler has multiplied the next loss by.
        self.loss_scale = 1.0
        self._losses: list[float] = []
        self._start: dict[int, Any] = {}
        self._gradients: dict[int, Any] | None = None
        self._roots: list[Any] = []
        self._trained = 0

    def note_loss(self, tensors: object) -> None:
        self._losses += [float(sketch.flat(each).mean()) / self.loss_scale for each in batches.arrays_in(tensors)]
        self.loss_scale = 1.0

    def before(self, optimizer: pytorch.Optimizer, has_closure: bool) -> None:
        for parameter in held_by(optimizer):
            if id(parameter) not in self._start:
                self._start[id(parameter)] = _local(parameter).to("cpu", copy=True)
        self._gradients = None if has_closure else self._gradients_of(optimizer)

    def _gradients_of(self, optimizer: pytorch.Optimizer) -> dict[int, Any]:
        # GradScaler leaves a fused optimizer to unscale them.
        scale = getattr(optimizer, "grad_scale", None)
        having = (each for each in held_by(optimizer) if each.grad is not None)
        return {
            id(each): sketch.some_values(each.grad, _VALUES) / float(1 if scale is None else scale) for each in having
        }

    def after(self, optimizer: pytorch.Optimizer) -> bool:
        """False for an update that GradScaler has a fused optimizer skip, as it would not have called another."""
        if float(getattr(optimizer, "found_inf", None) or 0):
            return False
        is_first = not any(optimizer is each for each in self.optimizers)
        self.optimizers += [optimizer] * is_first
        gradients = self._gradients_of(optimizer) if self._gradients is None else self._gradients
        names = {id(each): name for root in self.roots() for name, each in root.named_parameters()}
        parameters = []
        for index, parameter in enumerate(held_by(optimizer)):
            weights, start = _local(parameter), self._start[id(parameter)]
            before, gradient = sketch.some_values(start, _VALUES), gradients.get(id(parameter))
            precision = self._torch.finfo(weights.dtype).eps if weights.is_floating_point() else 0.0
            parameters.append(
                {
                    "name": _plain_name(names.get(id(parameter), f"parameter {index}")),
                    "shape": list(weights.shape),
                    "before": before.tolist() if is_first else [],
                    "update": (sketch.some_values(weights, _VALUES) - before).tolist(),
                    "gradient": None if gradient is None else gradient.tolist(),
                    "rounding": precision * float(before.square().mean().sqrt().nan_to_num()),
                }
            )
            if is_first and start.is_floating_point():
                self._move(start)
            weights.copy_(start)
        self.record(parameters, [_settings(group) for group in optimizer.param_groups])
        return True

    def _move(self, start: Any) -> None:
        generator = self._torch.Generator().manual_seed(start.numel())
        signs = self._torch.rand(start.shape, generator=generator, dtype=self._torch.float32, device="cpu") * 2 - 1
        if not start.any():
            start.add_(_NUDGE * signs)
        if self._perturbs:
            start.mul_(1 + _PERTURBATION * (1000 * signs).sin().sign())

    def record(self, parameters: list[dict[str, Any]], settings: list[dict[str, list[float]]]) -> None:
        buffers = [
            (name, each) for root in self.roots() for name, each in root.named_buffers() if name.endswith(_STATISTICS)
        ]
        ends = buffers[:8] + buffers[8:][-8:]
        self.all.append(
            {
                "loss": sum(self._losses) if self._losses else None,
                "inputs": self.inputs or [],
                "parameters": parameters,
                "settings": settings,
                "buffers": [sketch.field(_plain_name(name), each[None]) for name, each in ends],
            }
        )
        self._losses, self.inputs = [], None

    def roots(self) -> list[Any]:
        """The outermost modules that hold what is trained."""
        trained = {id(each) for optimizer in self.optimizers for each in held_by(optimizer)}
        if len(trained) != self._trained:
            modules = list(self.modules)
            children = {id(child) for module in modules for child in module.children()}
            outermost = (module for module in modules if id(module) not in children)
            found = [module for module in outermost if any(id(each) in trained for each in module.parameters())]
            self._roots, self._trained = (
                sorted(found, key=lambda root: list(dict(root.named_parameters()))),
                len(trained),
            )
        return self._roots


def held_by(optimizer: pytorch.Optimizer) -> list[pytorch.Tensor]:
    lazy = sys.modules["torch"].nn.parameter.is_lazy
    return [each for group in optimizer.param_groups for each in group["params"] if not lazy(each)]


def _local(parameter: pytorch.Tensor) -> Any:
    """Writing to it does not count as an edit for a graph that another optimizer still needs."""
    return getattr(parameter.data, "_local_tensor", parameter.data)


def _plain_name(name: str) -> str:
    return name.replace("_orig_mod.", "").removeprefix("module.")


def _settings(group: dict[str, Any]) -> dict[str, list[float]]:
    found = {}
    for name, value in group.items():
        values = value if isinstance(value, (tuple, list)) else [value]
        is_numeric = all(
            isinstance(each, (int, float)) or (batches.is_tensor(each) and not each.dim()) for each in values
        )
        if name not in ("params", *IMPLEMENTATION) and is_numeric and all(math.isfinite(each) for each in values):
            found[str(name)] = [float(each) for each in values]
    return found
