"""Finds the step of a JAX loop: the outermost jitted function that takes a gradient, or a bare gradient."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

from .. import describe
from .compiled import Step, Watched


def install(jax: Any) -> None:
    for name, kind in {"jit": Watched, "pmap": Watched, "grad": Step, "value_and_grad": Step}.items():
        setattr(jax, name, _watching(getattr(jax, name), kind))


def _watching(transform: Callable[..., Any], kind: type[Watched]) -> Callable[..., Any]:
    @functools.wraps(transform)
    def watching(*arguments: Any, **keywords: Any) -> Any:
        if not arguments and "fun" not in keywords:  # As a decorator with options.
            return functools.partial(watching, **keywords)
        if kind is Step and describe.other_framework is None:
            describe.other_framework = ("jax", model_facts)
        return kind(transform(*arguments, **keywords))

    return watching


def model_facts() -> dict[str, Any]:
    devices = sys.modules["jax"].local_devices()
    names = {"cpu": "cpu", "gpu": "cuda"}
    found = {"cpu" if d.platform == "cpu" else f"{names.get(d.platform, d.platform)}:{d.id}" for d in devices}
    return {"devices": sorted(found), "runs_ahead": True}
