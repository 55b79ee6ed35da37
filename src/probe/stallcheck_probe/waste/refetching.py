"""Fetches samples from a DataLoader's dataset in the training process, where they can be watched."""

from __future__ import annotations

import contextlib
import sys
from time import perf_counter
from typing import Any

from .. import pytorch
from ..loaders import randomness
from ..loaders.source import Source
from ..loaders.torch_source import TorchSource
from ..state import generators, watch
from . import fingerprints

# A further fetch does no harm to these: it only draws other numbers, or moves a file's position.
_HARMLESS = ("own_generator", "open_hdf5_handle", "epoch_state", "step_state")
# After so many, even a step that changes one sample in ten has nearly always shown.
REVISITS = 24


class OutOfTime(Exception):
    """The next fetch would not end in time."""


class Refetcher:
    def __init__(self, loader: pytorch.DataLoader, is_stream: bool, drawn: list[Any], deadline: float) -> None:
        kinds = sys.modules["torch.utils.data.dataloader"]._DatasetKind
        self._loader, self.is_stream = loader, is_stream
        self._fetcher = kinds.create_fetcher(
            loader._dataset_kind, loader.dataset, loader._auto_collation, loader.collate_fn, False
        )
        self.collates = bool(loader._auto_collation)
        #: Those that the sampler gave last. Asking it for others could change its state.
        self.indices = [index for batch in drawn for index in batch] if self.collates else list(drawn)
        reached = watch.graph_of(loader)
        self._generators = generators.of_process() + [
            generators.of(each.value, each.path) for each in reached.generators()
        ]
        self.deadline, self._seconds = deadline, 0.0

    @staticmethod
    def of(source: Source, drawn: list[Any], deadline: float) -> Refetcher | None:
        """None where a fetch has side effects, so that the script must see no more of them than its loop makes."""
        if not isinstance(source, TorchSource) or source.fastai is not None or not source.stock_iterator:
            return None
        if any(each.hazard not in _HARMLESS for each in source.shared):
            return None
        # A stream may be a queue or a socket, whose items the loop would then miss.
        if source.iterable and not source.workers():
            return None
        with contextlib.suppress(Exception):  # The dataset is the user's, and may work only in a worker.
            return Refetcher(source.loader, source.iterable, drawn, deadline)
        return None

    def fetch(self, indices: list[Any]) -> object:
        began = perf_counter()
        if began + self._seconds > self.deadline:
            raise OutOfTime
        batch = self._fetcher.fetch(indices if self.collates else indices[0])
        self._seconds = perf_counter() - began
        return batch

    def outcome(self, indices: list[Any], seed: int) -> int:
        """The fingerprint of the batch, with every generator seeded."""
        with generators.kept(self._generators):
            generators.seed_all(self._generators, seed)
            return fingerprints.of_result(self.fetch(indices)).value

    def has_side_effects(self) -> bool:
        """With workers, this process has never seen what a fetch changes. The first may set things up."""
        self.fetch(self.indices[:1])
        before = watch.graph_of(self._loader).fingerprints()
        self.fetch(self.indices[-1:])
        reached = watch.graph_of(self._loader)
        drawn = {each.path for each in reached.generators()}
        changed = (path for path, now in reached.fingerprints().items() if now != before.get(path))
        return not self.is_stream and any(reached.values[path].is_own and path not in drawn for path in changed)

    def samples_are_fixed(self) -> bool:
        """Whether a later epoch will have the same samples as this one."""
        state = randomness.shared_state()
        for index in self.indices[:REVISITS]:
            first, second = (fingerprints.of_result(self.fetch([index])) for _ in range(2))
            if first != second or not first.is_exact:
                return False
        return state == randomness.shared_state() and not self.is_stream and 2 * len(self.indices) >= REVISITS
