"""Gives each batch and each step a seed of its own, so that two launches draw alike wherever the work is done.

That would hide workers which all draw the same numbers. So each seeded stretch also takes a ticket: a digest of the
state that it would have drawn from. Two equal tickets mean the same random numbers twice.
"""

from __future__ import annotations

import contextlib
import importlib
import random
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .. import hooks, imports
from ..hooks import Around
from ..state import generators
from ..state.generators import Generator

# What `default_rng()` is seeded from, in place of the system.
_entropy = random.Random(0)
_ENTROPY = generators.of(_entropy, "entropy")
# How many tickets the training process has taken from each state of its generators.
_taken: dict[object, int] = {}
_taken_from_own: dict[object, int] = {}
_seeded: list[object] = []


def install(torch: ModuleType) -> None:
    if "numpy" in sys.modules:
        importlib.import_module("numpy.random")  # NumPy 2 would import it in the middle of a fetch.
    imports.after_import("numpy.random", _fix_entropy)
    count = iter(range(sys.maxsize))

    # So the first weights do not depend on what else was drawn before them.
    def register_parameter(real_register: Around, self: object, name: str, param: object) -> None:
        if param is not None and not (_seeded or in_worker()):
            generators.seed_all([generators.of(torch.default_generator, "torch")], "parameter", next(count))
        real_register(self, name, param)

    hooks.around(torch.nn.Module, "register_parameter", register_parameter)
    reseed("start")


def _fix_entropy(numpy_random: ModuleType) -> None:
    real = numpy_random.bit_generator.randbits

    def randbits(bits: int) -> Any:
        return real(bits) if in_worker() and not _seeded else _entropy.getrandbits(bits)

    numpy_random.bit_generator.randbits = randbits


def in_worker() -> bool:
    return getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None) is not None


def reseed(*key: object) -> None:
    """For the training loop's own draws."""
    _taken.clear()
    generators.seed_all([*generators.of_process(), _ENTROPY], *key)


class Stream:
    """Random numbers of its own for one batch, or for one epoch of a sampler. The loop's draws stay as they were."""

    def __init__(self, own: list[Generator], *key: object) -> None:
        self._own = own
        self._all = [*generators.of_process(), *own, _ENTROPY]
        self._tickets = [self._ticket(each) for each in self._all[:-1]]
        with generators.kept(self._all):
            generators.seed_all(self._all, *key)
            self._first = self._last = [each.digest() for each in self._all]
            self._states = [each.get() for each in self._all]

    def _ticket(self, generator: Generator) -> int:
        digest = generator.digest()
        if in_worker():
            generator.seed(digest)  # It moves on, as it would have.
            return digest
        # Here the loop may draw from it too, and must find it as it would with workers.
        taken, key = (_taken_from_own, (generator.owner, digest)) if generator in self._own else (_taken, digest)
        taken[key] = taken.get(key, 0) + 1
        return digest + (taken[key] << 32)

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        if cv2 := sys.modules.get("cv2"):
            cv2.setRNGSeed(self._first[0] >> 1)
        with generators.kept(self._all):
            for generator, state in zip(self._all, self._states):
                generator.set(state)
            _seeded.append(self)
            try:
                yield
            finally:
                _seeded.remove(self)
                self._states = [each.get() for each in self._all]
                self._last = [each.digest() for each in self._all]

    def tickets(self, also: set[str]) -> dict[str, int]:
        """Of the generators that were drawn from, and of those that are named."""
        each = zip(self._all, self._tickets, self._first, self._last)
        return {one.name: ticket for one, ticket, first, last in each if first != last or one.name in also}
