"""Makes a random integer the same share of its range, so that a crop falls on the same spot of a smaller image."""

from __future__ import annotations

import functools
import random
from typing import Any

from .. import imports


def install() -> None:
    random.Random._randbelow = lambda self, bound: int(self.random() * bound)  # type: ignore[attr-defined]
    imports.after_import("numpy.random", _scale_numpy)
    imports.after_import("torch", _scale_torch)


def _scale_torch(torch: Any) -> None:
    real = torch.randint

    @functools.wraps(real)
    def randint(*arguments: Any, **keywords: Any) -> Any:
        drawn, bounds = real(*arguments, **keywords), [each for each in arguments if isinstance(each, int)]
        if drawn.numel() != 1 or not bounds or {"low", "high"} & set(keywords):
            return drawn
        low, high = [0, *bounds][-2:]
        return drawn.fill_(low + int(float(torch.rand((), dtype=torch.float64, device="cpu")) * (high - low)))

    torch.randint = randint


def _scale_numpy(numpy_random: Any) -> None:
    real = numpy_random.randint

    def randint(*bounds: Any, **keywords: Any) -> Any:
        if keywords or len(bounds) not in (1, 2) or not all(isinstance(each, int) for each in bounds):
            return real(*bounds, **keywords)
        low, high = [0, *bounds][-2:]
        return low + int(numpy_random.random() * (high - low)) if low < high else real(*bounds)

    numpy_random.randint = randint
