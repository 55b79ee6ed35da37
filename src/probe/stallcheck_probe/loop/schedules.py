"""When the loop will next do its periodic work, by the counters that it keeps."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import frames, messages
from ..step import syntax

# A counter and its period, by the file, line and function of the work, and its name.
Counters = dict[tuple[str, int, str, str], tuple[int, int]]


def counters(stack: list[FrameType]) -> Counters:
    found = syntax.counted_branches(stack)
    own = [frame for frame in stack if frames.is_own_file(frame.f_code.co_filename)]
    for frame in stack:
        package = frames.package_of(frame)
        if package in _FRAMEWORKS:
            at = own[-1] if own else frame
            with contextlib.suppress(AttributeError, KeyError, TypeError):  # Not the frame of its loop.
                for name, counter, period in _FRAMEWORKS[package](frame.f_locals["self"]):
                    found[at.f_code.co_filename, at.f_lineno, at.f_code.co_name, name] = (counter, int(period))
    return found


def _of_transformers(trainer: Any) -> Iterator[tuple[str, int, float]]:
    state = trainer.state
    for name, strategy, period in [
        ("Trainer.evaluate", trainer.args.eval_strategy, state.eval_steps),
        ("Trainer.save_model", trainer.args.save_strategy, state.save_steps),
    ]:
        if strategy == "steps" and 1 < period <= state.max_steps:
            yield name, state.global_step, period


def _of_lightning(loop: Any) -> Iterator[tuple[str, int, float]]:
    trainer = loop.trainer
    if trainer.enable_validation and 1 < trainer.val_check_batch < trainer.num_training_batches:
        yield "validation_step", loop.batch_idx, trainer.val_check_batch


_FRAMEWORKS = {"transformers": _of_transformers, "lightning": _of_lightning, "pytorch_lightning": _of_lightning}


def scheduled_work(before: Counters, after: Counters, steps: int, now: int) -> list[messages.ScheduledWork]:
    """For each counter that has risen in these steps."""
    found: list[messages.ScheduledWork] = []
    for key, (counter, period) in after.items():
        rise = counter - before.get(key, (counter, 0))[0]
        if rise > 0:
            file, line, function, name = key
            # The work may come before the counter rises, or after.
            due = now + math.ceil((-counter % period + rise) * steps / rise)
            place = frames.at(file, line, function)
            found.append({"name": name, "place": place, "every": math.ceil(period * steps / rise), "due": due})
    return found
