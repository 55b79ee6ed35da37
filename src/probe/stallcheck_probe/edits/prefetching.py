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
from ..loaders import hazards, randomness
from ..state import refetch, watch
from ..step import call_path
from ..supplied import sample_cache
from . import fetch_trace, sources, supplying, variables
from .edit import Declined, Edit, Replacement
from .extraction import batch_function
from .sources import Source, last_name

# Calls that may be made twice, once for the worker and once in the loop.
_PURE = re.compile(r"len|min|max|int|str|list|tuple|range|slice|sorted|zip|enumerate|join|format|tolist|item|Path")


def edits(making: object, workers: int) -> Iterator[Edit]:
    code = getattr(getattr(making, "func", None), "__code__", None)
    if not isinstance(making, functools.partial) or not code:
        return
    stack = call_path.inwards(sys._getframe())
    if code.co_flags & frames.GENERATOR_FLAG:
        yield from _of_generator(making, stack, workers)
        return
    source = sources.of(stack[-1].f_code.co_filename)
    calls = source.calls_at(stack[-1].f_lineno) if source and supplying.is_of_project(source) else []
    call = next((each for each in calls if last_name(each.func) == code.co_name), None)
    if not source or not call:
        return
    loop, names = next(source.outwards(source.statement_of(call))), {**stack[-1].f_globals, **stack[-1].f_locals}
    items = [sources.look_up(node, names) for node in ast.walk(getattr(loop, "iter", ast.Pass()))]
    draws, is_on_gpu = examine(making, stack, [each for each in items if callable(each)])
    if any(hasattr(type(each), "__next__") for each in items):
        raise Declined("the loop takes from an iterator, which would lose what was taken ahead if the loop is left")
    if draws and any("seed" in (last_name(node) or "") for node in ast.walk(loop)):
        raise Declined("the loop sets a seed for each batch, which a worker would miss")
    for options in _options(making, workers, draws, is_on_gpu):
        if made := _ahead(source, call, options):
            yield Edit("source", replacements=made, moved_function=frames.place_of(code))


def _options(making: functools.partial[Any], workers: int, draws: bool, is_on_gpu: bool) -> list[str]:
    can_start = sys.platform == "linux" or not hazards.of_starting_afresh(making.func)
    # Threads would share the random numbers in no fixed order.
    ways = [""] * (can_start and not is_on_gpu) + [", in_threads=True"] * (not draws)
    return [f"workers={workers}{way}" for way in ways]


def _of_generator(making: functools.partial[Any], stack: list[types.FrameType], workers: int) -> Iterator[Edit]:
    function = fetch_trace.function_of(making.func.__code__)
    if not function or not supplying.is_of_project(function.source):
        return
    if any(hasattr(type(each), "__next__") for each in (*making.args, *making.keywords.values())):
        raise Declined("it takes from an iterator, which would lose what was taken ahead if the loop is left")
    draws, is_on_gpu = examine(making, stack)
    in_background = [] if draws or is_on_gpu else list(_in_background(function))
    yield from in_background if workers == 1 else ()
    source, name = function.source, function.source.unused_name("make_batch")
    loops = [node for node in ast.walk(function.node) if isinstance(node, ast.For) and _can_wrap(source, node)]
    for loop, (lines, given) in ((loop, found) for loop in loops if (found := batch_function(function, loop, name))):
        if not any(map(randomness.NAME.search, given)):
            calling, body = ", ".join(given), (source.span(loop.body[0])[0], source.span(loop.body[-1])[1])
            defined = source.insert_before(source.outermost(loop), [*lines, "", ""])
            for options in _options(making, workers, draws, is_on_gpu):
                loaded, made = _wrapped(source, loop, [], f"{name}, {calling}", options)
                yield Edit(
                    "source",
                    replacements=[*defined, *made, source.replacement(*body, f"yield {loaded}({name}, {calling})")],
                    moved_function={**function.place(loop), "function": name},
                    extraction=[*defined, source.replacement(*body, f"yield {name}({calling})")],
                )
    yield from in_background if workers > 1 else ()


def examine(making: functools.partial[Any], stack: list[types.FrameType], also: object = None) -> tuple[bool, bool]:
    """Whether a batch draws random numbers, and whether it lies on a GPU. It declines what workers would break.

    `also` is whatever else is to run ahead of the loop.
    """
    loader = types.SimpleNamespace(dataset=making, collate_fn=also)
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
    return draws or any(map(randomness.NAME.search, reached.names)), hazards.is_on_gpu(batches.arrays_in(batch))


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
    changed = variables.stored(*loop.body) | variables.changed_in_place(*loop.body)
    acting = (node.value for node in variables.walk(*loop.body) if isinstance(node, ast.Expr))
    shuffles = [each for each in acting if isinstance(each, ast.Call) and "shuffle" in (last_name(each.func) or "")]
    inner = (node for node in variables.walk(*copied, *call.args, *call.keywords) if isinstance(node, ast.Call))
    is_pure = all(_PURE.fullmatch(last_name(node.func) or "") for node in inner)
    is_moving = (changed - {"self"}) & needed or {*changed, *variables.loaded(*shuffles)} & _taken_from(loop)
    if not _can_wrap(source, loop) or not is_pure or is_moving:
        return []
    arguments = ", ".join(map(source.text_of, [call.func, *call.args, *call.keywords]))
    loaded, made = _wrapped(source, loop, copied, arguments, options)
    return [*made, source.replace(call, f"{loaded}({arguments})")]


def _can_wrap(source: Source, loop: ast.For) -> bool:
    """A tuple may have no brackets."""
    return source.indentation(loop) is not None and not isinstance(loop.iter, ast.Tuple)


def _wrapped(
    source: Source, loop: ast.For, copied: list[ast.stmt], arguments: str, options: str
) -> tuple[str, list[Replacement]]:
    """Has the loop give a function with each item, and returns that one's name."""
    supplied, step = supplying.beside(source, "prefetch"), source.indentation_step()
    foresee, loaded, item = map(source.unused_name, ("foresee", "loaded", "item"))
    target = parameter = source.text_of(loop.target)
    body = list(map(source.text_of, copied))
    if not isinstance(loop.target, ast.Name):
        body, parameter, target = [f"{target} = {item}", *body], item, ast.unparse(loop.target)
    body.append(f"return {supplied.name}.call({arguments})")
    return loaded, [
        *source.insert_before(loop, ["", f"def {foresee}({parameter}):", *(step + line for line in body), ""]),
        source.replace(loop.target, f"{target}, {loaded}"),
        source.replace(loop.iter, f"{supplied.name}.ahead({source.text_of(loop.iter)}, {foresee}, {options})"),
        *supplied.replacements,
    ]


def _taken_from(loop: ast.For) -> set[str]:
    """The names whose later changes the loop's items would show. A range is fixed at its start."""
    is_range = isinstance(loop.iter, ast.Call) and last_name(loop.iter.func) in ("range", "trange")
    return set() if is_range else set(variables.loaded(loop.iter)) - {"self"}


def _in_background(function: fetch_trace.Function) -> Iterator[Edit]:
    source, node = function.source, function.node
    # It would fill a buffer anew while the loop still reads it.
    loops = [each for each in ast.walk(node) if isinstance(each, (ast.For, ast.While))]
    if not any(variables.changed_in_place(loop) - variables.stored(loop) - {"time"} for loop in loops):
        supplied, at = supplying.beside(source, "prefetch"), source.span(node)[0]
        decorator = source.replacement(at, at, f"@{supplied.name}.in_background\n{source.indentation(node)}")
        yield Edit("source", replacements=supplied.before([decorator]))
