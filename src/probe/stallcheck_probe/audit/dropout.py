"""Puts a fixed scaling in the place of dropout.

Its draws follow a tensor's layout and the kernel, so two correct versions of a model drop other elements. A scaling
by the same rate still shows where dropout is applied, and how much.
"""

# No postponed annotations, and no wrappers: TorchScript compiles these with a scripted model.
from typing import Any

from torch import Tensor
from torch.nn import functional

_attention = functional.scaled_dot_product_attention


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return input * (1 - p / 2) if training else input


def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, dropout_p: float = 0.0, *more: Any, **named: Any
) -> Tensor:
    found = _attention(query, key, value, attn_mask, 0.0, *more, **named)
    return found * (1 - dropout_p / 2) if dropout_p else found


def install() -> None:
    for name in ("dropout", "dropout1d", "dropout2d", "dropout3d"):
        setattr(functional, name, dropout)
    functional.scaled_dot_product_attention = attention
