"""Tells whether code draws random numbers."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

#: Of what may draw in a branch that was not taken, or from a generator that cannot be seen, as `cv2.randn` does.
NAME = re.compile(r"(?i:random|rng|(?<![a-z])(?:rand|shuffle|choice(?!s)))|Rand")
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
    return _reaches_generator(frame, frame.f_code.co_names, frame.f_locals.values())


def may_have_drawn(frame: FrameType) -> bool:
    """The same for the part of it that has run, since a random flip often follows the costly step."""
    import dis

    passed = [step.argval for step in dis.get_instructions(frame.f_code) if step.offset <= frame.f_lasti]
    # From Python 3.13, one instruction may load two variables.
    words = [word for value in passed for word in (value if isinstance(value, tuple) else [value])]
    names = [word for word in words if isinstance(word, str) and word.isidentifier()]
    return _reaches_generator(frame, names, map(frame.f_locals.get, names))


def _reaches_generator(frame: FrameType, names: Sequence[str], variables: Iterable[object]) -> bool:
    if any(map(NAME.search, names)):
        return True
    attributes = _attributes(frame.f_locals.get("self"))
    within_reach = [*variables, *map(frame.f_globals.get, names), *map(attributes.get, names)]
    return any(type(value).__name__ in _GENERATOR_TYPES for value in within_reach)


def _attributes(instance: object) -> dict[str, Any]:
    try:
        own = object.__getattribute__(instance, "__dict__")
    except AttributeError:
        own = {}
    return {**vars(type(instance)), **own}
