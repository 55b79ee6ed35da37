"""Puts MONAI's `CacheDataset` in the place of its `Dataset`, in a script or in a bundle's settings."""

from __future__ import annotations

import ast
import dataclasses
import re
import sys
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from .. import frames
from ..loaders import randomness
from ..state.graph import Graph
from . import fetch_trace, sites, sources, supplying
from .edit import Cache, Declined, Edit
from .sources import Source

# Seconds. The cache is filled before the first step, and so in each launch of the proof.
_LONGEST_FILLING = 60.0
_WRAPS_CODE = re.compile("Lambda|TorchVision|TorchIO|CuCIM")


def edits(loader: Any, changing: set[str]) -> Iterator[Edit]:
    """`changing` are the names that the loop changes, and that a fetch reads."""
    monai, dataset = sys.modules.get("monai"), loader.dataset
    if not monai or type(dataset) is not monai.data.Dataset or changing:
        return
    transform, kinds = dataset.transform, monai.transforms
    # As `CacheDataset` finds it.
    first_random = transform.get_index_of_first(
        lambda step: isinstance(step, kinds.RandomizableTrait) or not isinstance(step, kinds.Transform)
    )
    # Without a random step it hands out what it holds, which the loop may then change in place.
    if not first_random:
        return
    if any(
        map(randomness.NAME.search, {*Graph(dataset=transform.transforms[:first_random]).names, *_names_in_steps()})
    ):
        raise Declined("a step of yours may draw random numbers, and MONAI would keep its first result")
    transform(dataset.data[0], end=first_random)  # The first call imports its reader.
    began = perf_counter()
    items = [transform(dataset.data[at * len(dataset) // 3], end=first_random) for at in range(3)]
    seconds, share = perf_counter() - began, len(dataset) / len(items)
    if seconds * share > _LONGEST_FILLING:
        raise Declined(f"each launch would first spend {seconds * share:.0f} s filling it. Try that edit by hand")
    cache = Cache(None, sum(map(fetch_trace.size_of, items)) * share, 1.0)
    yield from (dataclasses.replace(edit, cache=cache) for edit in (*_in_bundle(dataset), *_in_source(dataset)))


def _names_in_steps() -> set[str]:
    """In the user's code that MONAI takes for fixed, also where only another flag makes it a step."""
    nodes = [node for source in sources.own() for node in source.nodes]
    pending: list[ast.AST] = []
    for node in nodes:
        if isinstance(node, ast.Call) and _WRAPS_CODE.match(sources.last_name(node.func) or ""):
            pending += [*node.args, *node.keywords]
        elif isinstance(node, ast.ClassDef) and (bases := " ".join(map(ast.unparse, node.bases))):
            pending += [node] * ("Transform" in bases and "Rand" not in bases)
    found: set[str] = set()
    while pending:
        new = {name for each in ast.walk(pending.pop()) if (name := sources.last_name(each))} - found
        found |= new
        pending += [node for node in nodes if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and node.name in new]
    return found


def _may_run_again(source: Source, call: ast.Call) -> bool:
    around = list(source.outwards(call))
    names = [node.name for node in around if isinstance(node, ast.FunctionDef)]
    mentions = [sources.last_name(node) for each in sources.own() for node in each.nodes]
    is_repeated = any(isinstance(node, (ast.For, ast.While, ast.ListComp, ast.DictComp, ast.Lambda)) for node in around)
    return is_repeated or any(mentions.count(name) > 1 for name in names)


def _in_bundle(dataset: object) -> Iterator[Edit]:
    if sys.modules["__main__"].__package__ == "monai.bundle":
        owners = map(frames.self_of, frames.outwards(sys._getframe()))
        resolver = next((each for each in owners if type(each).__name__ == "ReferenceResolver"), None)
        # A reference comes after what it refers to.
        made = [name for name, value in getattr(resolver, "resolved_content", {}).items() if value is dataset]
        yield from (Edit("flag", arguments=[f"--{name}::_target_", "CacheDataset"]) for name in made[:1])


def _in_source(dataset: object) -> Iterator[Edit]:
    for site in (site for site in sites.found.values() if site.kind == "monai_dataset" and site.made == id(dataset)):
        source = sources.of(site.stack[0].file)
        call = source.call_of(site.stack[0]) if source and supplying.is_of_project(source) else None
        if source and call and sources.look_up(call.func, site.stack[0].namespace) is type(dataset):
            if _may_run_again(source, call):
                raise Declined("the same call makes other datasets, which may not fit in memory. Try that edit by hand")
            module, dot, _ = source.text_of(call.func).rpartition(".")
            imports = [] if dot else source.add_import("from monai.data import CacheDataset")
            yield Edit("source", replacements=[*imports, source.replace(call.func, f"{module}{dot}CacheDataset")])
