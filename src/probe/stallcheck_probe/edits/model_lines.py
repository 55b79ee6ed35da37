"""Spells the changes that are a new line of the script, such as `model.compile()`."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from typing import Any, Callable

from .. import origins
from ..step import training
from . import sites, sources
from .edit import Edit
from .sites import Caller
from .sources import last_name

_MOST_LINES = 4
# With these the gradients are read, or the parameters may be trained later.
_NEEDS_GRADIENTS = re.compile(
    r"add_param_group|unfreeze|clip_grad|grad_clip|gradient_clip|grad_norm|\.grad\b|requires_grad_?\W+True", re.I
)

#: Takes what names a module, or gives None if nothing here does, and returns the lines.
Lines = Callable[[Callable[[Any], "str | None"]], "list[str] | None"]


def before_optimizer(lines_for: Lines) -> Iterator[Edit]:
    """There the model is whole, and has not taken a step."""
    for site in (site for site in sites.found.values() if site.kind == "optimizer"):
        for caller in site.stack:
            source = sources.of(caller.file) if origins.is_own(caller.file) else None
            calls = source.calls_at(caller.line) if source else []
            lines = lines_for(_namer(caller)) if calls else None
            if source and lines and (replacements := source.insert_before(source.statement_of(calls[0]), lines)):
                imports = source.import_torch(caller.namespace) if "torch." in "".join(lines) else []
                yield Edit("source", replacements=imports + replacements)


def on_each(modules: Callable[[], list[Any]], method: str) -> Lines:
    def lines(name_of: Callable[[Any], str | None]) -> list[str] | None:
        names = [name_of(module) for module in modules()]
        return [f"{name}.{method}" for name in names] if all(names) and len(names) <= _MOST_LINES else None

    return lines


def _namer(caller: Caller) -> Callable[[Any], str | None]:
    def name_of(wanted: Any) -> str | None:
        written = (
            name + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in filter(None, path.split(".")))
            for name, module in list(caller.modules.items())
            for path, each in [*module.named_modules(), *module.named_parameters()]
            if each is wanted
        )
        # A field holds for every caller, and a parameter may not: `self.model = model or Net()`.
        return min(written, key=lambda name: (name.split(".")[0] != "self", name.count("."), len(name)), default=None)

    return name_of


def freezing() -> Iterator[Edit]:
    """The lines ask the optimizer what it holds, so they stay right under any flag that gives it other parameters."""
    made = [site for site in sites.found.values() if site.kind == "optimizer"]
    for caller in made[0].stack if len(made) == 1 else ():
        source = sources.of(caller.file) if origins.is_own(caller.file) else None
        calls = source.calls_at(caller.line) if source else []
        roots = [_namer(caller)(root) for root in training.roots()]
        if not (source and calls and all(roots) and len(roots) <= _MOST_LINES):
            continue
        statement, call = source.statement_of(calls[0]), source.call_of(caller)
        if getattr(statement, "value", None) is not call or not isinstance(statement, (ast.Assign, ast.Return)):
            continue
        trained, parameter, made_now = map(source.unused_name, ("optimized", "parameter", "optimizer"))
        name = source.text_of(statement.targets[0]) if isinstance(statement, ast.Assign) else made_now
        step = "\t" if "\n\t" in source.text else "    "
        lines = [f'{trained} = {{p for group in {name}.param_groups for p in group["params"]}}']
        for root in roots:
            lines += [
                f"for {parameter} in set({root}.parameters()) - {trained}:",
                f"{step}{parameter}.requires_grad_(False)",
            ]
        replacements = []
        if isinstance(statement, ast.Return):
            start = source.span(statement)[0]
            replacements, lines = (
                [source.replacement(start, start + len("return"), f"{name} =")],
                [*lines, f"return {name}"],
            )
        if added := source.insert_after(statement, lines):
            yield Edit("source", replacements=replacements + added)


def may_need_gradients_later() -> bool:
    """A script that trains its head first and the rest afterwards would learn less for ever, and not notice."""
    torch = sys.modules["torch"]
    kinds = {name for name, each in vars(torch.optim).items() if isinstance(each, type)}
    made = [site for site in sites.found.values() if site.kind == "optimizer"]
    ran = [(source, caller) for site in made for caller in site.stack if (source := sources.of(caller.file))]
    ran = [(source, caller) for source, caller in ran if source.is_own]
    ran_calls = [(source, call) for source, caller in ran for call in source.calls_at(caller.line)]
    makers = kinds | {last_name(call.func) for source, caller in ran if (call := source.call_of(caller))}
    calls = (node for source in sources.own() for node in source.nodes if isinstance(node, ast.Call))
    has_run = {call for _, call in ran_calls}
    has_run |= {other for source, call in ran_calls for other in _in_other_branches(source, call)}
    return (
        any(last_name(call.func) in makers and call not in has_run and not _is_fallback(call) for call in calls)
        or any(isinstance(node, (ast.For, ast.While)) for source, call in ran_calls for node in source.outwards(call))
        or any(_NEEDS_GRADIENTS.search(ast.unparse(source.tree)) for source in sources.own())
    )


def _in_other_branches(source: sources.Source, call: ast.Call) -> Iterator[ast.Call]:
    """What runs in its place under other flags. The freezing goes into its own branch."""
    statement = source.statement_of(call)
    for branch in (node for node in source.outwards(statement) if isinstance(node, ast.If)):
        is_in_body = any(statement in ast.walk(each) for each in branch.body)
        for other in branch.orelse if is_in_body else branch.body:
            yield from (node for node in ast.walk(other) if isinstance(node, ast.Call))


def _is_fallback(call: ast.Call) -> bool:
    """As in `optimizer or SGD(...)`, in the place of one that was given."""
    around = (next(source.outwards(call), None) for source in sources.own())
    return any(isinstance(node, ast.BoolOp) and call is not node.values[0] for node in around)


def under_autocast(call_path: list[tuple[Any, int, int]]) -> Iterator[Edit]:
    """`call_path` leads inwards to the model's call."""
    device = training.parameters()[0].device.type
    for code, line, _ in reversed(call_path):
        source = sources.of(code.co_filename)
        if not (source and source in sources.own() and (calls := source.calls_at(line))):
            continue
        statement = source.statement_of(calls[0])
        indentation = source.indentation(statement)
        if indentation is None or hasattr(statement, "body") or re.search("\"{3}|'{3}", source.text_of(statement)):
            return
        step = "\t" if "\t" in indentation else "    "
        opening = f'{indentation}with torch.autocast("{device}", dtype=torch.bfloat16):\n'
        replacements = source.import_torch(sources.own()[source])
        for number in range(statement.lineno, (statement.end_lineno or 0) + 1):
            start = source.start_of_line(number)
            replacements.append(source.replacement(start, start, opening * (number == statement.lineno) + step))
        end = source.span(statement)[1]
        if isinstance(getattr(statement, "value", None), ast.Call) and not isinstance(statement, ast.Expr):
            # What follows expects float32. Where the result is no tensor, this edit fails and the next is taken.
            yield Edit("source", replacements=[*replacements, source.replacement(end, end, ".float()")])
        yield Edit("source", replacements=replacements)
        return
