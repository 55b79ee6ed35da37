"""Finds the step of a JAX loop: the outermost jitted function that takes a gradient, or a bare gradient."""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from .. import messages
from ..hooks import Around
from ..process import process
from .compiled import Step, Watched


def install(jax: ModuleType) -> None:
    for name, kind in {"jit": Watched, "pmap": Watched, "grad": Step, "value_and_grad": Step}.items():
        setattr(jax, name, _watching(getattr(jax, name), kind))


def _watching(transform: Around, kind: type[Watched]) -> Around:
    @functools.wraps(transform)
    def watching(*arguments: object, **keywords: object) -> Any:
        if not arguments and "fun" not in keywords:  # As a decorator with options.
            return functools.partial(watching, **keywords)
        if kind is Step and process.other_framework is None:
            process.other_framework = ("jax", model_facts)
        return kind(transform(*arguments, **keywords))

    return watching


def model_facts() -> messages.ModelFacts:
    devices = sys.modules["jax"].local_devices()
    names = {"cpu": "cpu", "gpu": "cuda"}
    found = {"cpu" if d.platform == "cpu" else f"{names.get(d.platform, d.platform)}:{d.id}" for d in devices}
    return {"devices": sorted(found), "runs_ahead": True}
