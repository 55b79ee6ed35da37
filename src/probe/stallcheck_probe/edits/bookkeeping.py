"""The edits of `src/fixes/housekeeping.rs` and `src/fixes/merge_groups.rs`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .. import messages
from ..step import training
from . import sites, sources
from .edit import Edit, Replacement
from .sources import Source, last_name

_MERGE = '''def {name}(groups):
    """Joins the parameter groups that have equal settings, so that the optimizer updates them together."""
    merged = {{}}
    for group in groups:
        settings = {{key: value for key, value in group.items() if key != "params"}}
        params = [group["params"]] if hasattr(group["params"], "shape") else list(group["params"])
        merged.setdefault(repr(sorted(settings.items())), {{**settings, "params": []}})["params"] += params
    return list(merged.values())

'''


def housekeeping(_: object, lines: list[messages.Place]) -> Iterator[Edit]:
    """The young generations hold the cycles that a step leaves, and collecting only them takes no time."""
    replacements: list[Replacement] = []
    for place in lines:
        source = sources.of(place["file"])
        for call in source.calls_at(place["line"]) if source and source.is_own else ():
            assert source
            statement = source.statement_of(call)
            if not (isinstance(statement, ast.Expr) and statement.value is call) or call.args or call.keywords:
                continue
            if source.text_of(call.func) == "gc.collect":
                replacements.append(source.replace(call, "gc.collect(1)"))
            elif last_name(call.func) == "empty_cache":
                replacements.append(_without(source, statement))
    if replacements:
        yield Edit("source", replacements=replacements)


def _without(source: Source, statement: ast.stmt) -> Replacement:
    parent = next(source.outwards(statement))
    block: list[ast.stmt] = next(
        each for _, each in ast.iter_fields(parent) if type(each) is list and statement in each
    )
    start, end = (source.start_of_line(line) for line in (statement.lineno, (statement.end_lineno or 0) + 1))
    has_own_line = source.text[start:end].partition("#")[0].strip() == source.text_of(statement)
    # The first of a block stays as `pass`, in case the others go too.
    stays = block[0] is statement and all(
        isinstance(each, ast.Expr) and "empty_cache" in ast.dump(each) for each in block
    )
    return source.replacement(start, end, "") if has_own_line and not stays else source.replace(statement, "pass")


def merge_groups(*_: object) -> Iterator[Edit]:
    if any(map(_depends_on_groups, sources.own())):
        return
    mergeable = {id(each) for each in training.optimizers if training.distinct_groups(each) < len(each.param_groups)}
    for site in (site for site in sites.found.values() if site.kind == "optimizer" and site.made in mergeable):
        source = sources.of(site.stack[0].file)
        call = source.call_of(site.stack[0]) if source and source.is_own else None
        given = call and next(iter([*call.args, *(each.value for each in call.keywords if each.arg == "params")]), None)
        if source and given and not isinstance(given, ast.Starred):
            name, top = source.unused_name("merge_groups"), [given, *source.outwards(given)][-2]
            assert isinstance(top, ast.stmt)
            if helper := source.insert_before(top, _MERGE.format(name=name).split("\n")):
                yield Edit("source", replacements=[*helper, source.replace(given, f"{name}({source.text_of(given)})")])


def _depends_on_groups(source: Source) -> bool:
    """A saved optimizer would no longer load, and a group's number would mean another group."""
    for node in source.nodes:
        if isinstance(node, ast.Attribute) and node.attr == "load_state_dict":
            if "opt" in source.text_of(node.value).lower():
                return True
        elif isinstance(node, ast.Subscript) and last_name(node.value) == "param_groups":
            if source.text_of(node.slice) != "0" or not _only_reads(source, node):
                return True
        elif isinstance(node, ast.Call) and any(last_name(each) == "param_groups" for each in node.args):
            return True  # Such as `enumerate`, `zip` and `len`.
    return False


def _only_reads(source: Source, group: ast.AST) -> bool:
    parent = next(source.outwards(group))
    return isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load)
