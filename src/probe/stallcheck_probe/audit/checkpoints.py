"""What the script saves, and whether it could resume from what the other version saved."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from types import ModuleType
from typing import Any

from .. import batches, hooks, pytorch
from ..hooks import Around
from ..state import uses
from .updates import IMPLEMENTATION, held_by

_RESUMES = r"load_state_dict|load_state\(|resume|ckpt_path"
_SAVED_KEPT = 8


class Checkpoints:
    """`earlier` has the layout of each optimizer of the other version."""

    def __init__(self, earlier: list[dict[str, Any]]) -> None:
        self._earlier = earlier
        self.saved: list[dict[str, list[int]]] = []
        self.layouts: list[dict[str, Any]] = []
        self._depth = 0
        self._own_flags: dict[int, list[dict[str, Any]]] = {}

    def install(self, torch: ModuleType) -> None:

        def state_dict(real: Around, module: object, /, *arguments: object, **keywords: object) -> Any:
            self._depth += 1
            try:
                found = real(module, *arguments, **keywords)
            finally:
                self._depth -= 1
            if not self._depth and not hooks.caller().f_globals.get("__name__", "").startswith("torch."):
                with contextlib.suppress(RuntimeError):  # A lazy layer has no shape yet.
                    shapes = {name: list(each.shape) for name, each in found.items() if batches.is_tensor(each)}
                    self.saved += [shapes] * (shapes not in self.saved and len(self.saved) < _SAVED_KEPT)
            return found

        hooks.around(torch.nn.Module, "state_dict", state_dict)

    @property
    def is_resuming(self) -> bool:
        return bool(self._own_flags)

    def after_update(self, optimizer: pytorch.Optimizer, index: int, updates: int) -> None:
        """One update is taken as after loading the other version's checkpoint, which brings its own flags along."""
        groups = optimizer.param_groups
        if own := self._own_flags.pop(index, None):
            self._load(optimizer, own, contiguous=self.layouts[index]["is_contiguous"])
        elif index == len(self.layouts):
            self.layouts.append(
                {
                    "sizes": [len(group["params"]) for group in groups],
                    "flags": [{name: group[name] for name in IMPLEMENTATION if name in group} for group in groups],
                    "is_contiguous": all(each.is_contiguous() for each in held_by(optimizer) if not each.is_sparse),
                }
            )
        elif updates == 2 and self._earlier[index:] and may_resume():
            earlier, now = self._earlier[index], self.layouts[index]
            if earlier != now and earlier["sizes"] == now["sizes"]:
                self._own_flags[index] = now["flags"]
                self._load(optimizer, earlier["flags"], earlier["is_contiguous"])

    @staticmethod
    def _load(optimizer: pytorch.Optimizer, flags: list[dict[str, Any]], contiguous: bool) -> None:
        torch = sys.modules["torch"]
        saved = optimizer.state_dict()
        for group, theirs in zip(saved["param_groups"], flags):
            group.update(theirs)
        optimizer.load_state_dict(saved)
        for parameter, state in optimizer.state.items():
            for name, value in state.items():
                if batches.is_tensor(value) and value.dim() and value.shape == parameter.shape and not value.is_sparse:
                    like = parameter.contiguous() if contiguous else parameter
                    state[name] = torch.empty_like(like, dtype=value.dtype).copy_(value)


@functools.cache
def may_resume() -> bool:
    has_trainer = any(name in sys.modules for name in ("lightning", "pytorch_lightning", "transformers.trainer"))
    return has_trainer or any(re.search(_RESUMES, uses.text_of(file)) for file in uses.own_files())
