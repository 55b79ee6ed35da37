"""Adds `.cache()` to a tf.data pipeline, after the maps that always give the same result and before its shuffle."""

from __future__ import annotations

import ast
import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any

from ..frameworks import tf_data
from ..loaders import randomness
from ..state.graph import Graph
from . import keras_input, sites, sources, supplying, variables
from .edit import Cache, Declined, Edit, Replacement
from .sources import Source, last_name

# Each gives the same elements in each epoch, and says how many.
_ORIGINS = {"from_tensor_slices": "TensorSliceDataset", "range": "RangeDataset"}
_MAPS = ("MapDataset", "ParallelMapDataset")
_VARYING_OPERATION = re.compile("Random|Sample|Multinomial|TruncatedNormal|Rng|PyFunc|Variable|Timestamp")
_ELEMENTS_WEIGHED = 4


def edits() -> Iterator[Edit]:
    frame = keras_input.frame_of_fit()
    stages = list(tf_data.stages_of(frame.f_locals["x"]))[::-1] if frame else []
    if not stages or tf_data.kind_of(stages[0]) not in _ORIGINS.values():
        return
    fixed = itertools.takewhile(_is_fixed, stages[1:])
    maps = [each for each in fixed if tf_data.kind_of(each) in _MAPS]
    for count, stage in reversed(list(enumerate(maps, 1))):
        caller = next((site.stack[0] for site in reversed(sites.found.values()) if site.made == id(stage)), None)
        source = sources.of(caller.file) if caller else None
        call = source.call_of(caller) if caller and source and supplying.is_of_project(source) else None
        # A cache fills only if it is read to its end, as by the validation data that skips what training takes.
        is_cut = "TakeDataset" in map(tf_data.kind_of, stages) and not (source and ".skip(" in source.text)
        if source and call and not is_cut and (made := _cached_after(source, call, maps[:count])):
            yield Edit("source", replacements=made, cache=Cache(None, _bytes_of(stage), 1.0))
            return


def _is_fixed(stage: Any) -> bool:
    if tf_data.kind_of(stage) not in _MAPS:
        return tf_data.kind_of(stage) == "ShuffleDataset"
    # Another flag may take a branch that this graph does not have.
    reached = Graph(dataset=tf_data.function_of(stage))
    may_draw = any(randomness.NAME.search(name) or "aug" in name.lower() for name in reached.names)
    return not may_draw and not any(map(_VARYING_OPERATION.search, tf_data.operations_of(stage)))


def _bytes_of(stage: Any) -> float:
    tensorflow, count = sys.modules["tensorflow"], int(stage.cardinality())
    elements = [tensorflow.nest.flatten(each, expand_composites=True) for each in stage.take(_ELEMENTS_WEIGHED)]
    values = [tensor.numpy() for element in elements for tensor in element]
    size = sum(len(each) if isinstance(each, bytes) else each.nbytes for each in values)
    return float(size * count / len(elements))


def _cached_after(source: Source, call: ast.Call, maps: list[Any]) -> list[Replacement]:
    """Empty unless the source shows all that comes before the call, whatever the flags are."""
    earlier = list(_calls_before(source, call))
    names = [last_name(each.func) for each in earlier]
    expected = ["map"] * (len(maps) - 1) + ["shuffle"] * ("shuffle" in names)
    if not names or names[-1] not in _ORIGINS or sorted(map(str, names[:-1])) != expected:
        return []
    mapping = [each for each in (call, *earlier) if last_name(each.func) == "map"]
    if not all(_always_maps(source, each, stage) for each, stage in zip(mapping, reversed(maps))):
        return []
    end = source.span(call)[1]
    if "shuffle" not in names:
        return [source.replacement(end, end, ".cache()")]
    if made := _shuffled_after(source, call, earlier[names.index("shuffle")]):
        return made
    raise Declined("its shuffle would have to move behind the cache, or each epoch would have the same order")


def _always_maps(source: Source, call: ast.Call, stage: Any) -> bool:
    """Whether the call names this stage's function, so that no flag can choose another."""
    name, given = getattr(tf_data.function_of(stage), "__name__", None), next(iter(call.args), None)
    defined = sum(isinstance(node, ast.FunctionDef) and node.name == name for node in source.nodes)
    is_assigned = name in variables.stored(source.tree)
    return isinstance(given, ast.Lambda) or (last_name(given) == name and defined <= 1 and not is_assigned)


def _calls_before(source: Source, call: ast.Call) -> Iterator[ast.Call]:
    """Backwards, through chained calls and through statements that assign one variable again and again."""
    while isinstance(call.func, ast.Attribute) and last_name(call.func) not in _ORIGINS:
        receiver, statement = call.func.value, source.statement_of(call)
        if isinstance(receiver, ast.Name):
            statement = _conditional(source, statement) or statement
            found = _last_mention(source, statement, receiver.id)
            inner = found.body[0] if isinstance(found, ast.If) and len(found.body) == 1 else found
            if not isinstance(inner, ast.Assign) or _target(inner) != receiver.id:
                return
            if inner is not found and _conditional(source, inner) is not found:
                return
            receiver = inner.value
        if not isinstance(receiver, ast.Call):
            return
        yield (call := receiver)


def _last_mention(source: Source, statement: ast.stmt, name: str) -> ast.stmt | None:
    blocks = variables.blocks_in(next(source.outwards(statement)))
    block = next(each for each in blocks if statement in each)
    earlier = reversed(block[: block.index(statement)])
    return next((each for each in earlier if name in (*variables.loaded(each), *variables.stored(each))), None)


def _target(statement: ast.stmt) -> str | None:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return targets[0].id if len(targets) == 1 and isinstance(targets[0], ast.Name) else None


def _is_only_shuffle(statement: ast.stmt) -> bool:
    """Whether it is `data = data.shuffle(...)`."""
    called = getattr(getattr(statement, "value", None), "func", None)
    return called is not None and ast.unparse(called) == f"{_target(statement)}.shuffle"


def _conditional(source: Source, statement: ast.stmt) -> ast.If | None:
    """The `if` around a shuffle, where it holds nothing else."""
    owner = next(source.outwards(statement))
    is_alone = isinstance(owner, ast.If) and owner.body == [statement] and not owner.orelse
    return owner if isinstance(owner, ast.If) and is_alone and _is_only_shuffle(statement) else None


def _shuffled_after(source: Source, call: ast.Call, shuffle: ast.Call) -> list[Replacement]:
    """A shuffle does not look at its elements, so it gives the same order on either side of a map."""
    assert isinstance(shuffle.func, ast.Attribute)
    statement, ours, end = source.statement_of(shuffle), source.statement_of(call), source.span(call)[1]
    moved = _conditional(source, statement) or statement
    between = [
        node
        for node in source.nodes
        if isinstance(node, ast.stmt) and source.span(moved)[1] <= source.span(node)[0] < source.span(ours)[0]
    ]
    name = _target(statement)
    is_overtaken = (variables.stored(*between) - {name}) & set(variables.loaded(moved))
    if ours is not statement and (name != _target(ours) or is_overtaken):
        return []
    start = source.text.rindex(".", 0, source.span(shuffle.func)[1])
    text = source.text[start : source.span(shuffle)[1]]
    if not _is_only_shuffle(statement):
        # With the line break before it, in a chain of one call a line.
        start = len(source.text[:start].rstrip()) if "#" not in source.text_of(statement) else start
        return [source.replacement(start, source.span(shuffle)[1], ""), source.replacement(end, end, f".cache(){text}")]
    first, after = source.start_of_line(moved.lineno), source.start_of_line((moved.end_lineno or 0) + 1)
    lines = [line.removeprefix(source.indentation(moved) or "") for line in source.text[first:after].splitlines()]
    if ";" in "".join(lines):
        return []
    removal = source.replacement(first, after, "")
    if moved is statement:
        return [removal, source.replacement(end, end, f".cache(){text}")]
    again = source.insert_after(ours, lines) if getattr(ours, "value", None) is call else []
    return [removal, source.replacement(end, end, ".cache()"), *again] if again else []
