"""Tells whether code draws random numbers."""

from __future__ import annotations

import re
import sys
from types import FrameType
from typing import Any

# Names of what makes a generator on the spot, or draws from one that cannot be seen, such as `cv2.randn`.
_RANDOM_NAME = re.compile("rand|rng", re.IGNORECASE)
_GENERATOR_TYPES = ("Random", "SystemRandom", "RandomState", "Generator")


def shared_state() -> list[Any]:
    """Of the generators that Python, NumPy and PyTorch keep for the whole process."""
    state: list[Any] = []
    if random := sys.modules.get("random"):
        state.append(random.getstate())
    if numpy_random := sys.modules.get("numpy.random"):
        legacy = numpy_random.get_state()
        state.append((legacy[1].tobytes(), *legacy[2:]) if isinstance(legacy, tuple) else repr(legacy))
    if torch := sys.modules.get("torch"):
        # As 64-bit words, there are eight times fewer to list.
        state.append(torch.get_rng_state().view(torch.int64).tolist())
    return state


def may_draw(frame: FrameType) -> bool:
    """Whether this function has a generator of its own within reach."""
    names, variables = frame.f_code.co_names, frame.f_locals
    if any(map(_RANDOM_NAME.search, names)):
        return True
    attributes = _attributes(variables.get("self"))
    within_reach = [*variables.values(), *map(frame.f_globals.get, names), *map(attributes.get, names)]
    return any(type(value).__name__ in _GENERATOR_TYPES for value in within_reach)


def _attributes(instance: object) -> dict[str, Any]:
    try:
        own = object.__getattribute__(instance, "__dict__")
    except AttributeError:
        own = {}
    return {**vars(type(instance)), **own}
