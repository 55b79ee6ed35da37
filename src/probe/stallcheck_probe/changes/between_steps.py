"""Finds a moment at which the model can be changed, in a loop that fetches its next batch in the middle of a step."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterator
from typing import Any, Callable

from ..step import training
from ..step.task import around


class BetweenSteps:
    """Orders are carried out in a fetch. There, a loop such as nanoGPT's still has a backward pass to make."""

    def __init__(self) -> None:
        self._is_mid_step = False

    @contextlib.contextmanager
    def finding_out(self) -> Iterator[None]:
        """Around at least one step."""
        torch = sys.modules["torch"]

        def forward(*_: object) -> None:
            self._is_mid_step |= torch.is_grad_enabled()

        def update(*_: object) -> None:
            self._is_mid_step = False

        def backward(real: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
            real(*arguments, **keywords)
            update()

        with contextlib.ExitStack() as hooks:
            for root in training.roots():
                hooks.enter_context(root.register_forward_hook(forward))
            hooks.enter_context(around(torch.autograd, "backward", backward))
            hooks.enter_context(_after_updates(update))
            yield

    def do(self, action: Callable[[], None]) -> Generator[int, Any, None]:
        """At once, or else just after the next update."""
        pending = [action]
        if self._is_mid_step:
            with _after_updates(lambda *_: pending.pop()() if pending else None):
                yield 1
        if pending:
            action()


def _after_updates(hook: Callable[..., None]) -> Any:
    return sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(hook)
