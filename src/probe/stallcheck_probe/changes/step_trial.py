"""Puts changes to the step into force, checks what they do to its result, and takes them back if they fail."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from time import perf_counter

from .. import ending, messages
from ..hooks import Undo
from ..loaders.source import Source
from ..step import training
from ..step.task import Task
from . import catalogue, numerics
from .between_steps import BetweenSteps
from .safety_net import SafetyNet, TookTooLong

# A GPU does not repeat a step exactly. A change may differ by this many times as much as the step does from itself.
_NOISE_ALLOWED = 3.0
# These move the elements that dropout draws for.
_RESHAPING = {"channels_last", "trim_padding"}


class StepTrial:
    def __init__(self, source: Source) -> None:
        self._source, self._between = source, BetweenSteps()
        self._net = SafetyNet(source.ring, self._give_up)
        self._applied: list[tuple[messages.Toggle, Undo]] = []
        self._fold_net: Undo | None = None
        self._error: BaseException | None = None

    def change_to(self, changes: list[messages.Toggle]) -> Generator[int, messages.Times, None]:
        return self._between.do(lambda: self._change_to(changes))

    def _change_to(self, changes: list[messages.Toggle]) -> None:
        """Those at the start that are in force already stay so."""
        if fold_net := self._fold_net:
            self._fold_net = None
            fold_net()
        while [change for change, _ in self._applied] != changes[: len(self._applied)]:
            self._applied.pop()[1]()
        try:
            for change in changes[len(self._applied) :]:
                self._applied.append((change, catalogue.APPLY[change["id"]](self._source, change.get("value"))))
            self._fold_net = self._net.spread() if changes else None
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: BaseException) -> None:
        self._error = self._error or error.with_traceback(None)
        self._change_to([])

    def take_failure(self) -> messages.TrialFailure | None:
        """Why the changes were taken back, once."""
        error, self._error = self._error, None
        if type(error).__name__ == "TritonMissing":  # Its own text links to builds for Linux.
            return {"failed": f"it needs the package {'triton-windows' if os.name == 'nt' else 'triton'}"}
        if isinstance(error, TookTooLong):
            return "out_of_time"
        return {"failed": ending.last_line(error)} if error else None

    def check(self, changes: list[messages.Toggle], allowed: messages.Tolerance, patience: float) -> Task:
        """Holds the last of the changes against the others. It takes the same steps on every rank, whatever fails."""
        ring, kinds = self._source.ring, {change["id"] for change in changes}
        yield from self.change_to(changes[:-1])
        ring.stands_still = True
        with self._between.finding_out() if not changes[:-1] else contextlib.nullcontext():
            yield 1 + ring.varies  # The loop already has its next batch, and may hold one more.
        is_reshaped = changes[-1]["id"] in _RESHAPING and "compile" not in kinds
        with numerics.without_dropout() if is_reshaped else contextlib.nullcontext():
            start = numerics.Start()
            expected = yield from start.step(self._between)
            noise = start.distance(expected, (yield from start.step(self._between)))
            began = perf_counter()
            with contextlib.ExitStack() as care:
                care.enter_context(self._net.within(patience))
                yield from self.change_to(changes)
                if changes[-1]["id"] == "channels_last":
                    care.enter_context(self._net.under_the_loop())
                yield 1 + 2 * (changes[-1]["id"] == "trim_padding")
            first_step = perf_counter() - began
            found = start.distance(expected, (yield from start.step(self._between)))
        ring.stands_still = False
        failure = self.take_failure() or _objection(changes[-1]["id"], found, noise, allowed)
        if failure:
            yield from self.change_to([])
        return {"failure": failure, "first_step": first_step, "is_unchecked": start.says_nothing(expected)}


def _objection(
    change: str, found: numerics.Distance, noise: numerics.Distance, allowed: messages.Tolerance
) -> messages.TrialFailure | None:
    if change == "compile" and not training.is_compiled():
        return {"failed": "PyTorch compiled none of the model"}
    if noise.loss > allowed["loss_noise"] or noise.weights > allowed["weights_noise"]:
        return None if change == "debug_off" else "unrepeatable"  # A switch for checks computes nothing.
    limits = (allowed["loss"] + _NOISE_ALLOWED * noise.loss, allowed["weights"] + _NOISE_ALLOWED * noise.weights)
    differs = found.loss > limits[0] or found.weights > limits[1]
    return {"differs": {"loss": found.loss, "weights": found.weights}} if differs else None
