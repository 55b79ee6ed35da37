"""Finds where the user's code names torchvision's ImageFolder, and writes a subclass that keeps its samples."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from . import sources, supplying
from .edit import Replacement
from .sources import Source

_SUBCLASS = '''\
class {name}({base}):
    """Keeps each image on disk as the transform's first, fixed steps leave it."""

    def __getitem__(self, index):
        path, target = self.samples[index]
        first_steps, other_steps = {module}.split(self.transform, {steps})
        image = other_steps({module}.load(self.loader, path, first_steps))
        return image, target if self.target_transform is None else self.target_transform(target)
'''


def mentions(dataset: Any) -> Iterator[tuple[Source, ast.AST, ast.expr]]:
    """Each call or class definition that names the dataset's torchvision class, with that name."""
    kind = next(each for each in type(dataset).__mro__ if each.__module__.startswith("torchvision."))
    for source, namespace in sources.own().items():
        for node in source.nodes if supplying.is_of_project(source) else ():
            named = [node.func] if isinstance(node, ast.Call) else node.bases if isinstance(node, ast.ClassDef) else []
            yield from ((source, node, each) for each in named if sources.look_up(each, namespace) is kind)


def subclass(name: str, base: str, module: str, steps: int) -> str:
    return _SUBCLASS.format(name=name, base=base, module=module, steps=steps)


def with_subclass(source: Source, names: list[ast.expr], module: str, steps: int) -> list[Replacement]:
    """Empty where the class is not known yet at the top of the file, as where a main block imports it."""
    first, base = source.outermost(min(names, key=source.span)), source.text_of(names[0])
    root = base.partition(".")[0]
    imported = (each for statement in source.tree.body[: source.tree.body.index(first)] for each in ast.walk(statement))
    if not any(isinstance(each, ast.alias) and root == (each.asname or each.name).split(".")[0] for each in imported):
        return []
    name = source.unused_name(f"Cached{sources.last_name(names[0])}")
    text = subclass(name, base, module, steps).replace("    ", source.indentation_step())
    return [*source.insert_before(first, [*text.splitlines(), "", ""]), *(source.replace(each, name) for each in names)]
