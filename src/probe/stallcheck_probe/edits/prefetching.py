"""Gives a hand-written loader workers, by a patch to the loop that calls it."""

from __future__ import annotations

import ast
import functools
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from .. import batches, frames
from ..loaders import hazards
from ..state import refetch, watch
from ..step import call_path
from ..supplied import sample_cache
from . import sources, supplying, variables
from .edit import Declined, Edit, Replacement
from .sources import Source, last_name

# Calls that may be made twice, once for the worker and once in the loop.
_PURE = re.compile(r"len|min|max|int|str|list|tuple|range|slice|sorted|zip|enumerate|join|format|tolist|item|Path")
_RANDOM_NAME = re.compile(r"(?<![a-z])(rand|rng|shuffle|choice)", re.IGNORECASE)


def edits(making: object, workers: int) -> Iterator[Edit]:
    code = getattr(getattr(making, "func", None), "__code__", None)
    if not isinstance(making, functools.partial) or not code:
        return
    stack = call_path.inwards(sys._getframe())
    is_generator = bool(code.co_flags & frames.GENERATOR_FLAG)
    draws, is_on_gpu = examine(making, stack)
    if is_generator:
        yield from () if draws or is_on_gpu else _in_background(code)
        return
    source = sources.of(stack[-1].f_code.co_filename)
    calls = source.calls_at(stack[-1].f_lineno) if source and supplying.is_of_project(source) else []
    call = next((each for each in calls if last_name(each.func) == code.co_name), None)
    can_start = sys.platform == "linux" or not hazards.of_starting_afresh(making.func)
    # Threads would share the random numbers in no fixed order.
    for option in [""] * (can_start and not is_on_gpu) + [", in_threads=True"] * (not draws):
        if source and call and (made := _ahead(source, call, f"workers={workers}{option}")):
            yield Edit("source", replacements=made, moved_function=frames.place_of(code))


def examine(making: functools.partial[Any], stack: list[types.FrameType]) -> tuple[bool, bool]:
    """Whether a batch draws random numbers, and whether it lies on a GPU. It declines what workers would break."""
    loader = types.SimpleNamespace(dataset=making, collate_fn=None)
    stream = iter(making()) if making.func.__code__.co_flags & frames.GENERATOR_FLAG else None
    if stream:
        next(stream)
    state, before = sample_cache.random_state(), watch.graph_of(loader).fingerprints()
    batch = next(stream) if stream else making()
    draws, reached = state != sample_cache.random_state(), watch.graph_of(loader)
    changed = refetch.changes(before, reached.fingerprints())
    held = [each for each in reached.values.values() if each.is_own and each.name in reached.names]
    shared = watch.drawn_from(reached, changed)
    shared += [each for each in held if each.path in changed or hasattr(type(each.value), "__next__")]
    if shared:
        raise Declined(f"each batch changes {shared[0].name}, and a worker would change only its own copy")
    for each in watch.changed_by_loop(loader, stack):
        if each.hazard == "step_state":
            raise Declined(f"the loop changes {each.value.name}, which a batch that is made ahead would miss")
    torch = sys.modules.get("torch")
    if torch and any(isinstance(each.value, torch.nn.Parameter) for each in reached.values.values()):
        raise Declined("it uses a model, whose weights a batch that is made ahead would find out of date")
    return draws or any(map(_RANDOM_NAME.search, reached.names)), hazards.is_on_gpu(batches.arrays_in(batch))


def _ahead(source: Source, call: ast.Call, options: str) -> list[Replacement]:
    """Empty unless the call's arguments follow from the variable of a `for` loop alone."""
    statement = source.statement_of(call)
    loop = next(source.outwards(statement))
    if not isinstance(loop, ast.For) or statement not in loop.body or call not in variables.unconditional(statement):
        return []
    needed, copied = set(variables.loaded(call)), list[ast.stmt]()
    for earlier in reversed(loop.body[: loop.body.index(statement)]):
        if isinstance(earlier, ast.Assign) and needed & variables.stored(earlier):
            needed = (needed - variables.stored(earlier)) | set(variables.loaded(earlier))
            copied.insert(0, earlier)
    others = [each for each in loop.body if each not in copied]
    own = variables.stored(*copied)
    changed = variables.stored(*loop.body) | variables.changed_in_place(*others)
    passed = [*copied, *call.args, *call.keywords]
    inner = (node for each in passed for node in ast.walk(each) if isinstance(node, ast.Call))
    is_pure = all(_PURE.fullmatch(last_name(node.func) or "") for node in inner)
    is_fixed = not changed & (needed | set(variables.loaded(loop.iter))) - {"self"}
    indentation, step = source.indentation(loop), source.indentation_step()
    if (
        indentation is None
        or not is_pure
        or not is_fixed
        or own & (variables.stored(*others) | variables.changed_in_place(*others))
    ):
        return []
    supplied = supplying.beside(source, "prefetch")
    calls, loaded = source.unused_name("calls"), source.unused_name("loaded")
    target = source.text_of(loop.target)
    target = f"({target})" if isinstance(loop.target, ast.Tuple) and not target.endswith(")") else target
    arguments = ", ".join(map(source.text_of, [call.func, *call.args, *call.keywords]))
    body = [*map(source.text_of, copied), f"yield {target}, {supplied.name}.Call({arguments})"]
    lines = ["", f"def {calls}():", f"{step}for {target} in {source.text_of(loop.iter)}:"]
    return [
        *source.insert_before(loop, [*lines, *(2 * step + line for line in body), ""]),
        source.replace(loop.target, f"{target}, {loaded}"),
        source.replace(loop.iter, f"{supplied.name}.ahead({calls}(), {options})"),
        source.replace(call, f"{loaded}()"),
        *supplied.replacements,
    ]


def _in_background(code: types.CodeType) -> Iterator[Edit]:
    source = sources.of(code.co_filename)
    for node in source.nodes if source and supplying.is_of_project(source) else ():
        if source and isinstance(node, ast.FunctionDef) and node.lineno == code.co_firstlineno:
            # It would fill a buffer anew while the loop still reads it.
            loops = [each for each in ast.walk(node) if isinstance(each, (ast.For, ast.While))]
            if not any(variables.changed_in_place(loop) - variables.stored(loop) - {"time"} for loop in loops):
                supplied, at = supplying.beside(source, "prefetch"), source.span(node)[0]
                decorator = source.replacement(at, at, f"@{supplied.name}.in_background\n{source.indentation(node)}")
                yield Edit("source", replacements=[decorator, *supplied.replacements])
