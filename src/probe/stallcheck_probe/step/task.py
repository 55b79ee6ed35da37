"""An order that takes several stretches of the training loop, with work of the probe's between them."""

from __future__ import annotations

from collections.abc import Generator

from .. import messages

#: Yields how many steps the loop is to take next, is sent their `Times`, and returns what a trial has found.
Task = Generator[int, "messages.Times", "messages.StepChangedEvent | None"]


def is_undisturbed(times: messages.Times) -> bool:
    """By an evaluation, which runs the model too."""
    return not times["pauses"] and sum(times["epoch_end"]) < 0.1 * times["seconds"]
