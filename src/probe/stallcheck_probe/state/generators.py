"""Reads, sets and seeds the random generators of Python, NumPy and PyTorch."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

from .. import batches
from ..step import devices


class Generator(NamedTuple):
    name: str
    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]
    #: The object that it stands for, where that is not a module.
    owner: object = None

    def digest(self) -> int:
        """Equal for equal states, in any process."""
        state = self.get()
        return zlib.crc32(bytes(state.tolist()) if batches.is_tensor(state) else pickle.dumps(state))


def kind_of(value: object) -> str | None:
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    classes = type(value).__mro__
    if random.Random in classes and random.SystemRandom not in classes:
        return "python"
    if numpy and numpy.RandomState in classes:
        return "numpy_legacy"
    if numpy and numpy.Generator in classes:
        return "numpy"
    return "torch" if torch and torch.Generator in classes else None


def of(value: Any, name: str) -> Generator:
    """For a value that has a `kind_of`."""
    kind = kind_of(value)
    if kind == "python":
        return Generator(name, value.getstate, value.setstate, value.seed, value)
    if kind == "numpy_legacy":
        return Generator(name, lambda: value.get_state(legacy=False), value.set_state, value.seed, value)
    if kind == "torch":
        return Generator(name, value.get_state, value.set_state, value.manual_seed, value)
    bits = value.bit_generator

    def set_state(state: object) -> None:
        bits.state = state

    return Generator(name, lambda: bits.state, set_state, lambda seed: set_state(type(bits)(seed).state), value)


def of_process() -> list[Generator]:
    found = [Generator("random", random.getstate, random.setstate, random.seed)]
    if numpy := sys.modules.get("numpy.random"):
        found.append(Generator("numpy.random", numpy.get_state, numpy.set_state, numpy.seed))
    if torch := sys.modules.get("torch"):
        found.append(of(torch.default_generator, "torch"))
        on_gpus = torch.cuda.default_generators
        found += [of(on_gpus[index], "torch.cuda") for index in devices.cuda_in_use() if on_gpus]
        if other := devices.other_backend and getattr(torch, devices.other_backend):
            found.append(Generator(other.__name__, other.get_rng_state, other.set_rng_state, other.manual_seed))
    return found


def seed_all(generators: list[Generator], *key: object) -> None:
    for generator in generators:
        # The script's own generators are seeded alike, so that renaming one changes nothing.
        name = generator.name if generator.name in ("random", "numpy.random", "torch") else ""
        generator.seed(zlib.crc32(repr((name, key)).encode()))


@contextlib.contextmanager
def kept(generators: list[Generator]) -> Iterator[None]:
    """Afterwards they are as they were."""
    states = [generator.get() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states):
            generator.set(state)
