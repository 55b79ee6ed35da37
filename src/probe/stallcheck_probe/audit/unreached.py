"""Lines that a short launch does not reach, and that a change could break."""

from __future__ import annotations

import ast

from .. import frames, messages
from ..state import uses


def needs_contiguous_weights(running: set[str]) -> messages.Place | None:
    """A line that no launch may have reached, and that another memory layout would break.

    `running` has the names of the model's classes."""
    for file, node in uses.nodes_in("safetensors"):
        saves = isinstance(node, ast.Call) and uses.name_of(node.func) == "save_file"
        if saves and "contiguous" not in uses.text_of(file):
            return frames.at(file, getattr(node, "lineno", 0), "")
    for file, node in uses.nodes_in(r"\.view\("):
        if isinstance(node, ast.ClassDef) and node.name not in running and "Conv2d" in ast.unparse(node):
            views = (each for each in ast.walk(node) if isinstance(each, ast.Attribute) and each.attr == "view")
            if view := next((each for each in views if "contiguous" not in ast.unparse(each)), None):
                return frames.at(file, view.lineno, node.name)
    return None


def loader_call(made_at: list[messages.Place]) -> messages.Place | None:
    """A DataLoader call that has not run, and takes its workers from the same place as one that has."""
    ran: list[tuple[str | None, str, str, int]] = []
    others = ran.copy()
    for file, node in uses.nodes_in("DataLoader"):
        if isinstance(node, ast.Call) and (uses.name_of(node.func) or "").endswith("DataLoader"):
            given = {each.arg: each.value for each in node.keywords}
            workers, data = given.get("num_workers") or given.get(None), [*node.args, given.get("dataset")][0]
            lines = range(node.lineno, (node.end_lineno or 0) + 1)
            if workers and data and not isinstance(workers, ast.Constant):
                has_run = any(place["file"] == file and place["line"] in lines for place in made_at)
                (ran if has_run else others).append((uses.name_of(workers), ast.unparse(data), file, node.lineno))
    for setting, dataset, file, line in others:
        if any(setting == each[0] for each in ran) and all(dataset != each[1] for each in ran):
            return frames.at(file, line, "")
    return None
