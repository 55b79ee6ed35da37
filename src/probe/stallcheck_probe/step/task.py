"""An order that takes several stretches of the training loop, with work of the probe's between them."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from typing import Any, Callable

#: Yields how many steps the loop is to take next, is sent their `Times`, and returns the fields of its answer.
Task = Generator[int, dict[str, Any], dict[str, Any]]


@contextlib.contextmanager
def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile, calls of `owner.name` go to `wrapper(original, ...)`."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **keywords: wrapper(original, *arguments, **keywords))
    try:
        yield
    finally:
        setattr(owner, name, original)


def is_undisturbed(times: dict[str, Any]) -> bool:
    """By an evaluation, which runs the model too."""
    return not times["pauses"] and sum(times["epoch_end"]) < 0.1 * times["seconds"]
