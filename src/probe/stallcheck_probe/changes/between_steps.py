"""Finds a moment at which the model can be changed, in a loop that fetches its next batch in the middle of a step."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterator
from typing import Callable

from .. import hooks, messages
from ..hooks import Around
from ..step import training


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

        def backward(real: Around, *arguments: object, **keywords: object) -> None:
            real(*arguments, **keywords)
            update()

        with contextlib.ExitStack() as undo:
            for root in training.roots():
                undo.enter_context(root.register_forward_hook(forward))
            undo.enter_context(hooks.around(torch.autograd, "backward", backward))
            undo.enter_context(training.after_updates(update))
            yield

    def do(self, action: Callable[[], None]) -> Generator[int, messages.Times, None]:
        """At once, or else just after the next update."""
        pending = [action]
        if self._is_mid_step:
            with training.after_updates(lambda *_: pending.pop()() if pending else None):
                yield 1
        if pending:
            action()
