"""Takes one step twice, from the same weights, batch and random state, and says how far the results are apart."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from .. import batches, hooks, messages, pytorch
from ..hooks import Around
from ..state import generators
from ..step import training
from . import copies
from .between_steps import BetweenSteps

# The weights themselves are rounded to about this share, which a tiny update would otherwise magnify.
_WEIGHT_ROUNDING = 1e-7
# A loss that has fallen below this on a replayed batch is mostly rounding.
_SMALL_LOSS = 0.1
# Of the typical gradient. A smaller one may be only rounding, as that of a bias before a batch norm is, and Adam
# makes a full step of it in any direction.
_VANISHING = 1e-3


class Result(NamedTuple):
    loss: float
    weights: list[pytorch.Tensor]
    #: Whether each had a gradient that vanishes.
    is_noise: list[bool]


class Distance(NamedTuple):
    """As shares of the loss, and of the update."""

    loss: float
    weights: float


def _weights() -> list[pytorch.Tensor]:
    return list({id(each): each for each in (*training.parameters(), *training.held())}.values())


def _buffers() -> list[tuple[Any, str]]:
    return [(module, name) for module in training.modules() for name, _ in module.named_buffers(recurse=False)]


def _with_vanishing_gradients(optimizer: pytorch.Optimizer) -> Iterator[int]:
    """The ids of those parameters."""
    held = [each for group in optimizer.param_groups for each in group["params"]]
    dense = [each for each in held if each.grad is not None and not each.grad.is_sparse]
    squares = [_norm([each.grad], None) ** 2 for each in dense]
    typical = sum(squares) / max(sum(each.numel() for each in dense), 1)
    return (id(each) for each, square in zip(dense, squares) if square < _VANISHING**2 * typical * each.numel())


class Start:
    """All that a step begins from."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self.weights = copies.of(_weights())
        self._gradients = copies.of(each.grad for each in _weights())
        self._buffers = list(zip(_buffers(), copies.of(getattr(*each) for each in _buffers())))
        states = [state for optimizer in list(training.optimizers) for state in optimizer.state.values()]
        slots = [(state, name) for state in states for name in state]
        self._states = list(zip(slots, copies.of(state[name] for state, name in slots)))
        self._draws = [(each.set, each.get()) for each in generators.of_process()]
        # Each group's learning rate and momentum in the first step, since a schedule moves on.
        self._rates: dict[int, dict[str, Any]] = {}

    def _restore(self) -> None:
        with self._torch.no_grad():
            for weight, value, gradient in zip(_weights(), self.weights, self._gradients):
                weight.copy_(value)
                if gradient is None or not weight.requires_grad:
                    weight.grad = None
                elif not gradient.is_sparse:
                    weight.grad = self._torch.empty_like(weight).copy_(gradient)
            for (module, name), value in self._buffers:
                if getattr(module, name).shape == value.shape:
                    getattr(module, name).copy_(value)
            for (state, name), value in self._states:
                state[name] = state[name].copy_(value) if batches.is_tensor(value) else value
        for set_state, state in self._draws:
            set_state(state)

    def _keep_rates(self, optimizer: pytorch.Optimizer) -> None:
        for group in optimizer.param_groups:
            rates = {name: value for name, value in group.items() if isinstance(value, (float, tuple))}
            group.update(self._rates.setdefault(id(group), rates))

    def step(self, between: BetweenSteps) -> Generator[int, messages.Times, Result]:
        losses: list[pytorch.Tensor] = []
        only_noise: set[int] = set()

        def noting(real: Around, tensors: object, *arguments: object, **keywords: object) -> Any:
            losses.extend(each.detach().float().mean() for each in batches.arrays_in(tensors))
            return real(tensors, *arguments, **keywords)

        def before_update(optimizer: pytorch.Optimizer, *_: object) -> None:
            self._keep_rates(optimizer)
            only_noise.update(_with_vanishing_gradients(optimizer))

        yield from between.do(self._restore)
        with training.before_updates(before_update), hooks.around(self._torch.autograd, "backward", noting):
            yield 1
        return Result(sum(map(float, losses)), copies.of(_weights()), [id(w) in only_noise for w in _weights()])

    def says_nothing(self, result: Result) -> bool:
        """Whether a step is all zeros or not finite, so that any other would agree with it."""
        update = _norm(result.weights, self.weights)
        return not math.isfinite(result.loss + update) or (bool(training.held()) and not (result.loss or update))

    def distance(self, one: Result, other: Result) -> Distance:
        before, ours, theirs = (
            [weight for weight, is_noise in zip(weights, one.is_noise) if not is_noise]
            for weights in (self.weights, one.weights, other.weights)
        )
        update = max(_norm(ours, before), 100 * _WEIGHT_ROUNDING * _norm(ours, None), 1e-30)
        loss = abs(one.loss - other.loss) / max(abs(one.loss), _SMALL_LOSS)
        return Distance(*(each if math.isfinite(each) else 1e9 for each in (loss, _norm(ours, theirs) / update)))


def _norm(tensors: list[pytorch.Tensor], less: list[pytorch.Tensor] | None) -> float:
    differences = tensors if less is None else (one - other for one, other in zip(tensors, less))
    return math.hypot(*(float(each.abs().float().norm()) for each in differences))


@contextlib.contextmanager
def without_dropout() -> Iterator[None]:
    """Its draws follow a tensor's shape and layout, so that equal states give other masks."""
    nn = sys.modules["torch"].nn
    kinds = (nn.modules.dropout._DropoutNd, nn.MultiheadAttention)
    drawing = [module for module in training.modules() if isinstance(module, kinds)]
    rates = [(vars(module), name) for module in drawing for name in ("p", "dropout") if name in vars(module)]
    before = [fields[name] for fields, name in rates]
    for fields, name in rates:
        fields[name] = 0.0
    try:
        yield
    finally:
        for (fields, name), value in zip(rates, before):
            fields[name] = value
