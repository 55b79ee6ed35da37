"""PyTorch's types, for annotations only: the probe never imports PyTorch before the script does."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer
    from torch.utils.data import DataLoader

__all__ = ["DataLoader", "Module", "Optimizer", "Tensor"]
