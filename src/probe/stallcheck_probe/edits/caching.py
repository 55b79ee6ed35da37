"""Finds the costly part of a sample that depends only on its files and settings, and tries keeping it on disk."""

from __future__ import annotations

import ast
import contextlib
import os
import pickle
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple
from unittest import mock

from .. import diverting, messages
from ..loaders import randomness
from ..process import process
from ..state import sketch
from ..supplied import sample_cache
from . import extraction, fetch_trace, image_folders, path_uses, sources, supplying, variables
from .edit import Cache, Declined, Edit, Replacement, Saving
from .extraction import Part, Split
from .fetch_trace import FetchTrace, Function

# Bytes a second. Between a hard disk and an SSD, so that a smaller result wins unless it saves much less.
_READ_RATE = 300e6
# Of a sample's time.
_COSTLY, _WORTHWHILE = 0.05, 0.2
# What a further line in the cached part must save, so that the patch stays short.
_LINE = 0.001
# Bytes. Such a value belongs inside the cached part, or each key would have to cover it.
_BULKY = 10_000
_MOST_TRIED = 4
# Readers buffer, and some read a header twice.
_READ_BEYOND = (2.5, 32_000)


class _Tried(NamedTuple):
    share: float
    bytes_per_sample: float
    filling: float


def edits(loader: Any, changing: set[str]) -> Iterator[Edit]:
    """`changing` are the names that the loop changes. What reads one would be made anew again and again."""
    trace = fetch_trace.of(loader)
    if trace and (edit := _of_image_folder(trace) or _of_own_code(trace, changing | {"epoch"})):
        yield edit


def _of_image_folder(trace: FetchTrace) -> Edit | None:
    dataset = trace.image_folder
    steps = _fixed_steps(trace, getattr(dataset, "transform", None))[0]
    found = list(image_folders.mentions(dataset)) if steps else []
    if not found:
        return None
    source, scope = found[0][0], {"sample_cache": sample_cache}
    exec(image_folders.subclass("Cached", "object", "sample_cache", steps), scope)
    owner = sys.modules["torchvision.datasets.folder"].DatasetFolder
    tried = _try(trace, mock.patch.object(owner, "__getitem__", vars(scope["Cached"])["__getitem__"]))
    supplied = supplying.beside(source, "sample_cache")
    names = [name for each, _, name in found if each is source]
    # Its folder would count as a class of images.
    if not tried or os.path.samefile(dataset.root, os.path.dirname(source.file)):
        return None
    replacements = image_folders.with_subclass(source, names, supplied.name, steps)
    place: messages.Place = {"file": source.name, "line": names[0].lineno, "function": ""}
    return _edit(trace, tried, place, replacements, supplied) if replacements else None


def _of_own_code(trace: FetchTrace, changing: set[str]) -> Edit | None:
    functions = [each for each in trace.own_functions() if each.code in trace.reached.functions]
    functions = [each for each in functions if not each.is_in_collate and supplying.is_of_project(each.source)]
    functions = [each for each in functions if not each.called_with & changing]
    ranked = sorted(
        (found for each in functions for found in _parts(trace, each, changing)), key=lambda found: -found[0]
    )
    parts = [part for worth, part in ranked if worth > _WORTHWHILE * trace.seconds][:_MOST_TRIED]
    uses = path_uses.watch(trace) if parts else []
    for part in parts:
        function, source, nodes = part.function, part.function.source, part.nodes()
        lines = range(getattr(nodes[0], "lineno", 0), getattr(nodes[-1], "end_lineno", 0) + 1)
        unseen = path_uses.unseen_in(uses, function.code.co_filename, lines)
        # The cache sees for itself what a call returns, and what a function's variables hold when it starts and ends.
        if any(
            file != function.code.co_filename and not isinstance(node, (ast.Name, ast.Call)) for file, node in unseen
        ):
            continue
        marked = [node for file, node in unseen if file == function.code.co_filename]
        marked += [node for node in _texts_not_reached(part) if node not in marked]
        supplied = supplying.beside(source, "sample_cache")
        extracted = extraction.extract(part, supplied.name, marked)
        if tried := _try(trace, _in_force(trace, function, extracted, supplied.name)):
            lines_before = [*extracted.definition, "", ""] if extracted.definition else []
            made = source.insert_before(source.outermost(function.node), lines_before) if lines_before else []
            made += [source.replacement(*each) for each in extracted.edits]
            return _edit(trace, tried, function.place(nodes[0]), made, supplied)
    return None


def _texts_not_reached(part: Part) -> Iterator[ast.expr]:
    """Strings that are put together for a call, in a branch that these samples did not take. Each may be a path."""
    for statement in (node for node in variables.walk(*part.nodes()) if isinstance(node, (ast.Assign, ast.AugAssign))):
        for call in ast.walk(statement) if not part.function.lines_of(statement) else ():
            for given in call.args[:1] if isinstance(call, ast.Call) else ():
                if isinstance(given, (ast.JoinedStr, ast.BinOp)) and any(map(sources.text_in, ast.walk(given))):
                    yield given


def _parts(trace: FetchTrace, function: Function, changing: set[str]) -> Iterator[tuple[float, Part]]:
    """The best that begins at each costly statement, with the seconds that it would save."""
    tainted: set[str] = set()
    for block in variables.blocks_in(function.node):
        is_fixed = []
        for statement in block:
            names = {sources.last_name(node) or "" for node in ast.walk(statement)}
            draws = any(line.draws for line in function.lines_of(statement)) or any(map(randomness.NAME.search, names))
            is_fixed.append(not draws and not names & changing and not tainted & set(variables.loaded(statement)))
            is_simple = not hasattr(statement, "body")
            tainted |= variables.stored(statement) if is_simple and not is_fixed[-1] else set()
        for start, statement in enumerate(block):
            lines = function.lines_of(statement)
            made = (line.left[1].get(name, 0) for line in lines for name in variables.stored(statement))
            loads = any(line.reads_file for line in lines) or sum(made) > _BULKY
            if loads or sum(line.seconds for line in lines) > _COSTLY * trace.seconds:
                ends = range(start + 1, [*is_fixed, False].index(False, start) + 1)
                runs = [Part(function, block[start:end]) for end in ends]
                parts = [*runs, *_with_splits(trace, function, block[start:] + _following(function, block), runs)]
                valued = [(_worth(trace, part), part) for part in parts if extraction.can_move(part)]
                yield from sorted(valued, key=lambda found: -found[0])[:1]


def _following(function: Function, block: list[ast.stmt]) -> list[ast.stmt]:
    """What comes after the body of a `try`, where nothing else leads there."""
    owner = next(function.source.outwards(block[0]))
    if not isinstance(owner, ast.Try) or block is not owner.body or owner.orelse or owner.finalbody:
        return []
    if not all(isinstance(handler.body[-1], (ast.Return, ast.Raise)) for handler in owner.handlers):
        return []
    return next(each[each.index(owner) + 1 :] for each in variables.blocks_in(function.node) if owner in each)


def _with_splits(trace: FetchTrace, function: Function, block: list[ast.stmt], runs: list[Part]) -> Iterator[Part]:
    for at, statement in enumerate(block):
        guard = _guarded_call(statement)
        for call in variables.unconditional(guard or statement):
            if not isinstance(call, ast.Call):
                continue
            split = Split(call, _fixed_steps(trace, sources.look_up(call.func, function.names))[0])
            tested = ast.unparse(getattr(statement, "test", call.func)).removesuffix(" is not None")
            if not split.steps or not split.inputs() or tested != ast.unparse(call.func):
                continue
            names = [each.id for each in split.inputs() if isinstance(each, ast.Name)]
            if len(set(names)) < len(split.inputs()):
                yield from [Part(function, [], split)] * (not at and not guard and len(split.inputs()) == 1)
            elif variables.root_of(call.func) not in variables.stored(*block[:at]):
                for run in (run for run in runs[:at] if set(names) <= set(extraction.outputs(run))):
                    if all(_only_goes_into(call, name, run, guard or statement) for name in names):
                        yield Part(function, run.statements, split)


def _only_goes_into(call: ast.Call, name: str, run: Part, statement: ast.stmt) -> bool:
    """Nothing else may see the image, which the first steps have changed by then."""
    function, source = run.function, run.function.source
    block = next(each for each in variables.blocks_in(function.node) if statement in each)
    replacing = (each for each in block[block.index(statement) :] if name in variables.flow([each])[1])
    end = next((source.span(each)[1] for each in replacing), len(source.text))
    between = range(source.span(run.statements[-1])[1], end)
    mentions = (each for each in ast.walk(function.node) if isinstance(each, ast.Name) and each.id == name)
    others = [each for each in mentions if source.span(each)[0] in between and each not in ast.walk(call)]
    assigned = (each for each in block[block.index(statement) :] if isinstance(each, ast.Assign))
    targets = set(variables.walk(*(target for each in assigned for target in each.targets)))
    return all(each in targets and isinstance(each.ctx, ast.Store) for each in others)


def _guarded_call(statement: ast.stmt) -> ast.stmt | None:
    """The first line under `if self.transform:`."""
    return statement.body[0] if isinstance(statement, ast.If) and not statement.orelse else None


def _fixed_steps(trace: FetchTrace, transform: object) -> tuple[int, float, int]:
    """How many of a Compose's steps to store, the seconds of the others for one sample, and the stored bytes."""
    if id(transform) not in trace.composes:
        return 0, 0.0, 0
    compose, images, named = trace.composes[id(transform)]
    if named:
        return _first_resize(trace, compose, named)
    steps: list[tuple[float, int, bool]] = []
    with trace.seeded(0):
        for step in compose.transforms:
            state, began = trace.random_state(), perf_counter()
            images = step(*images) if len(images) > 1 else (step(*images),)
            seconds = perf_counter() - began
            is_fixed = state == trace.random_state() and not randomness.NAME.search(type(step).__name__)
            steps.append((seconds, fetch_trace.size_of(images), is_fixed))
    counts = range(1, [*(is_fixed for *_, is_fixed in steps), False].index(False) + 1)
    found = [(count, sum(each[0] for each in steps[count:]), steps[count - 1][1]) for count in counts]
    return min(found, key=lambda each: each[1] + each[2] / _READ_RATE, default=(0, 0.0, 0))


def _first_resize(trace: FetchTrace, compose: Any, named: dict[str, Any]) -> tuple[int, float, int]:
    """The same for Albumentations."""
    first_steps, names = sample_cache.split(compose, 1)[0], [name for name in ("image", "mask") if name in named]
    if not first_steps.steps or len(names) < len(named):
        return 0, 0.0, 0
    resized = first_steps(*map(named.get, names))
    with trace.seeded(0):
        began = perf_counter()
        compose(**dict(zip(names, resized if len(names) > 1 else [resized])))
        return 1, perf_counter() - began, fetch_trace.size_of(resized)


def _worth(trace: FetchTrace, part: Part) -> float:
    function, lines = part.function, part.function.lines_of(*part.nodes())
    seconds, left = sum(line.seconds for line in lines), max((line.left for line in lines), key=lambda each: each[0])[1]
    kept = {name: left.get(name, 0) for name in extraction.outputs(part)}
    if part.split:
        call = part.split.call
        kept.update(dict.fromkeys((sources.last_name(each) or "" for each in part.split.inputs()), 0))
        _, others, kept[""] = _fixed_steps(trace, sources.look_up(call.func, function.names))
        seconds = seconds * bool(part.statements) + sum(line.seconds for line in function.lines_of(call))
        seconds -= others * function.calls
    size = function.returned_bytes if extraction.returns(part) else sum(kept.values())
    # Each key has to cover the inputs.
    earlier = [
        line.left[1] for number, line in function.lines.items() if number < getattr(part.nodes()[0], "lineno", 0)
    ]
    size += sum(max((sizes.get(name, 0) for sizes in earlier), default=0) for name in extraction.inputs(part))
    worth = seconds - size * function.calls / _READ_RATE - _LINE * trace.seconds * len(part.statements)
    # A lookup under a branch stays in the cached part, whose key must then cover its whole list.
    lookups = (node for node in variables.walk(*part.nodes()) if isinstance(node, ast.Subscript))
    lifted = set(variables.walk(*extraction.lookups(part)))
    return worth * (0.9 if any(variables.root_of(node) == "self" and node not in lifted for node in lookups) else 1.0)


@contextlib.contextmanager
def _in_force(trace: FetchTrace, function: Function, extracted: extraction.Extraction, module: str) -> Iterator[None]:
    source, live = function.source, trace.reached.functions[function.code]
    tree = source.parse(extraction.applied(source.text, extracted.edits))
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(live.__globals__, {module: sample_cache}))
        exec(compile("\n".join(extracted.definition), function.code.co_filename, "exec"), live.__globals__)
        for each in trace.own_functions():
            if each.source is source and each.code in trace.reached.functions:
                stack.enter_context(path_uses.replaced(trace, each, tree))
        if not extracted.definition:
            stack.enter_context(_decorated(live))
        yield


@contextlib.contextmanager
def _decorated(function: Any) -> Iterator[None]:
    """In place, since the script may hold it under any name."""
    kept = function.__code__, function.__defaults__, function.__kwdefaults__
    diverting.divert(function, sample_cache.cached)
    try:
        yield
    finally:
        function.__code__, function.__defaults__, function.__kwdefaults__ = kept


def _try(trace: FetchTrace, patch: contextlib.AbstractContextManager[object]) -> _Tried | None:
    """None unless the samples stay the same, the cache knows each file that they come from, and it saves time."""
    seeds = range(3, 7)
    plain = [trace.fetch(seed) for seed in seeds[::3]]
    folder = sample_cache.FOLDER = tempfile.mkdtemp(dir=process.folder or None)
    try:
        with patch:
            cached = [trace.fetch(seed) for seed in seeds]
            before = _bytes_read()
            trace.fetch(seeds[0])
            read_outside = _bytes_read() - before
        entries = [os.path.join(top, name) for top, _, names in os.walk(folder) for name in names if name[0] != "."]
        size = sum(map(os.path.getsize, entries))
        known = sum(stamp[0] for entry in entries for stamp in _files_of(entry).values() if stamp)
    except Exception:  # The patch was wrong for this code.
        traceback.print_exc()
        return None
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    before = _bytes_read()
    trace.fetch(seeds[0])
    read_inside = _bytes_read() - before - (read_outside - size)
    is_explained = read_inside <= _READ_BEYOND[0] * known + _READ_BEYOND[1] * len(trace.indices)
    are_same = all(sketch.fields(one[0]) == sketch.fields(other[0]) for one, other in zip(plain, cached[::3]))
    took, takes = min(seconds for _, seconds in plain), min(seconds for _, seconds in cached[2:])
    if not (entries and is_explained and are_same and took - takes > _WORTHWHILE * took):
        return None
    share = trace.for_a_batch(trace.seconds * (1 - takes / took)) / trace.batch_seconds
    return _Tried(share, size / len(trace.indices), cached[0][1] / plain[0][1])


def _files_of(entry: str) -> dict[object, tuple[int, ...] | None]:
    with open(entry, "rb") as file:
        return dict(pickle.load(file))


def _bytes_read() -> int:
    """By this thread, native code included. 0 where the system does not say."""
    with contextlib.suppress(OSError), open("/proc/thread-self/io") as counters:
        return int(counters.readline().split()[1])
    return 0


def _edit(
    trace: FetchTrace, tried: _Tried, place: messages.Place, made: list[Replacement], supplied: supplying.Supplied
) -> Edit:
    home = os.environ.get("SAMPLE_CACHE_IN") or os.path.dirname(supplied.file)
    size, disk = tried.bytes_per_sample * len(trace.loader.dataset), shutil.disk_usage(home)
    if 2 * size > disk.free - min(disk.total / 10, sample_cache.RESERVED_BYTES):
        raise Declined(
            f"it would take {size / 1e9:.1f} GB, too much of the {disk.free / 1e9:.1f} GB that are free. "
            "Set SAMPLE_CACHE_IN to a folder on a larger disk"
        )
    cache = Cache(os.path.join(home, ".sample_cache"), size, tried.filling)
    return Edit("source", replacements=supplied.before(made), saving=Saving(tried.share, place), cache=cache)
