"""Moves a part of one of the user's functions into a function of its own, whose results `sample_cache` keeps."""

from __future__ import annotations

import ast
import contextlib
import keyword
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..supplied import sample_cache
from . import variables
from .fetch_trace import Function
from .sources import last_name, look_up, text_in

#: Puts a text in the place of a range of the source's characters.
TextEdit = tuple[int, int, str]

_CANNOT_MOVE = (
    *(ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal, ast.Delete, ast.NamedExpr),
    *(ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom),
)


@dataclass
class Split:
    """A call of a Compose, whose first steps are stored too."""

    call: ast.Call
    steps: int

    def inputs(self) -> list[ast.expr]:
        """The image first. Empty where Albumentations is given more than a mask with it, such as boxes in pixels."""
        named = {each.arg: each.value for each in self.call.keywords}
        if not named or self.call.args:
            return [] if named else self.call.args
        return [named[name] for name in ("image", "mask") if name in named] * (set(named) - {"mask"} == {"image"})


@dataclass
class Part:
    """Consecutive statements. With a split, they make its input or are none, where its argument does that."""

    function: Function
    statements: list[ast.stmt]
    split: Split | None = None

    def nodes(self) -> list[ast.AST]:
        return [*self.statements] if self.statements or not self.split else [*self.split.inputs()]


@dataclass
class Extraction:
    #: The new function's lines. Empty where the old one only gets a decorator.
    definition: list[str]
    edits: list[TextEdit]


def returns(part: Part) -> bool:
    return any(isinstance(node, ast.Return) for statement in part.statements for node in ast.walk(statement))


def outputs(part: Part) -> list[str]:
    """The variables that it assigns, and that the function may read afterwards."""
    source, function, last = part.function.source, part.function.node, part.nodes()[-1]
    loops = [each for each in source.outwards(last) if isinstance(each, (ast.For, ast.While))]
    loops = [loop for loop in loops if function in source.outwards(loop)]
    read = _read_after(part.function, last)
    read.update(name for loop in loops for name in variables.flow(loop.body)[0])
    names = sorted((each for each in variables.walk(*part.statements) if isinstance(each, ast.Name)), key=source.span)
    assigned = (each.id for each in names if each.id in variables.stored(*part.statements))
    return [] if returns(part) else [name for name in dict.fromkeys(assigned) if name in read]


def can_move(part: Part) -> bool:
    source, function, nodes = part.function.source, part.function.node, part.nodes()
    for node in variables.walk(*nodes):
        is_long_text = isinstance(node, (ast.Constant, ast.JoinedStr)) and node.lineno != node.end_lineno
        is_of_class = re.fullmatch(r"super|__(?!.*__$).*", last_name(node) or "")
        loop = next((each for each in source.outwards(node) if isinstance(each, (ast.For, ast.While))), node)
        leaves = isinstance(node, (ast.Break, ast.Continue)) and source.span(loop) < source.span(nodes[0])
        if isinstance(node, _CANNOT_MOVE) or is_long_text or is_of_class or leaves:
            return False
    first = nodes[0] if isinstance(nodes[0], ast.stmt) else source.statement_of(nodes[0])
    if source.indentation(first) is None or source.text_of(first).startswith("elif"):
        return False
    if returns(part) and (part.split or not (nodes[-1] is function.body[-1] or isinstance(nodes[-1], ast.Return))):
        return False
    own = variables.stored(*nodes)
    changes_input = (variables.changed_in_place(*nodes) - own) & _locals(part.function)
    shares = any(isinstance(node, (ast.Global, ast.Nonlocal)) and own & set(node.names) for node in ast.walk(function))
    bound = variables.bound_before(source, function, first) | set(part.function.code.co_freevars)
    gives_something = bool(outputs(part)) or returns(part) or not part.statements
    return gives_something and not changes_input and not shares and set(inputs(part)) <= bound


def _locals(function: Function) -> set[str]:
    return {*variables.parameters(function.node), *variables.stored(function.node), *function.code.co_freevars}


def inputs(part: Part) -> list[str]:
    reads, assigned = variables.flow(part.statements) if part.statements else (variables.loaded(*part.nodes()), ())
    needed = [*reads, *(name for name in outputs(part) if name not in assigned)]
    return [name for name in dict.fromkeys(needed) if name in _locals(part.function)]


def lookups(part: Part) -> list[ast.Subscript]:
    """Such as `self.paths[index]`. The caller looks these up, or the key would cover the whole list."""
    found: list[ast.Subscript] = []
    own = variables.stored(*part.nodes())
    for statement in part.nodes():
        for node in variables.unconditional(statement):
            if isinstance(node, ast.Subscript) and not any(node in ast.walk(outer) for outer in found):
                calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
                is_lookup = all(ast.unparse(call.func) in ("len", "int", "str", "min", "max") for call in calls)
                found += [node] * (is_lookup and not own & set(variables.loaded(node)))
        if any(isinstance(node, (ast.Return, ast.Raise)) for node in ast.walk(statement)):
            break
    return found


def _new_name(function: Function, name: str, also_taken: Iterable[str]) -> str:
    taken = {*_locals(function), *variables.loaded(function.node), *also_taken}
    while name in taken:
        name += "_"
    return name


def _name_for(part: Part, lookup: ast.Subscript) -> str:
    collection = last_name(lookup.value) or "items"
    if isinstance(lookup.slice, ast.Slice):
        return f"some_{collection}"
    singular = re.fullmatch(r"([a-z_]{3,})s", collection)
    name = singular[1] if singular else text_in(lookup.slice) or f"{collection.strip('_')}_item"
    name = name if name.isidentifier() and not keyword.iskeyword(name) else "item"
    return name if name == _new_name(part.function, name, ()) else f"given_{name}"


def _is_image_folder(value: object) -> bool:
    with contextlib.suppress(Exception):  # Anything may be indexed here.
        return sample_cache.fetcher(value, 0).func is not operator.getitem
    return False


def _parameters(part: Part, module: str = "") -> tuple[dict[str, str], list[TextEdit]]:
    """For each argument that the new function is given, its name there. With the edits that put those names in."""
    source, lifted, given, edits = part.function.source, lookups(part), dict[str, str](), []
    for node in lifted:
        text, name, call = source.text_of(node), _name_for(part, node), ""
        # There the lookup is the work.
        if module and _is_image_folder(look_up(node.value, part.function.names)):
            text = f"{module}.fetcher({source.text_of(node.value)}, {source.text_of(node.slice)})"
            name, call = "fetch", "()"
        name = given.setdefault(text, _new_name(part.function, name, given.values()))
        edits.append((*source.span(node), name + call))
    looked_up = set(variables.walk(*lifted))
    names = {each.id for each in variables.walk(*part.nodes()) if isinstance(each, ast.Name) and each not in looked_up}
    return {**given, **{name: name for name in inputs(part) if name in names}}, edits


def _body(part: Part, edits: list[TextEdit]) -> list[str]:
    source, nodes = part.function.source, part.nodes()
    start, end = source.span(nodes[0])[0], source.span(nodes[-1])[1]
    text = applied(source.text[start:end], [(a - start, b - start, new) for a, b, new in edits if start <= a <= end])
    return [line.removeprefix(source.indentation(source.statement_of(nodes[0])) or "") for line in text.splitlines()]


def batch_function(function: Function, loop: ast.For, name: str) -> tuple[list[str], list[str]] | None:
    """The body of a generator's loop, which ends in its `yield`, as a function's lines. With that one's arguments."""
    *before, last = loop.body
    if not (isinstance(last, ast.Expr) and isinstance(last.value, ast.Yield) and last.value.value):
        return None
    part = Part(function, [*before, ast.copy_location(ast.Return(last.value.value), last)])
    leaves = any(isinstance(node, ast.Return) for node in variables.walk(*before))
    outside = {*variables.loaded(*loop.orelse), *inputs(part)} | _read_after(function, loop)
    if leaves or outside & variables.stored(*before) or not can_move(part):
        return None
    (given, edits), at = _parameters(part), function.source.span(last)[0]
    body, step = _body(part, [*edits, (at, at + len("yield"), "return")]), function.source.indentation_step()
    return [f"def {name}({', '.join(given.values())}):", *(step * bool(line) + line for line in body)], list(given)


def _read_after(function: Function, last: ast.AST) -> set[str]:
    later = (each for each in ast.walk(function.node) if isinstance(each, (ast.Name, ast.AugAssign)))
    end = function.source.span(last)[1]
    return set(variables.loaded(*(each for each in later if function.source.span(each)[0] >= end)))


def extract(part: Part, module: str, marked: Iterable[ast.expr] = ()) -> Extraction:
    """`module` is the name of `sample_cache`. `marked` are paths of files that Python does not open itself."""
    function, source, nodes = part.function, part.function.source, part.nodes()
    (given, inner), lifted = _parameters(part, module), lookups(part)
    looked_up, own = set(variables.walk(*lifted)), set(variables.walk(*nodes))
    for path in marked:
        start, end = source.span(path)
        if path not in looked_up and not (source.text_of(path) in given and path in own):
            inner += [(start, start, f"{module}.source("), (end, end, ")")]
    start, end = source.span(nodes[0])[0], source.span(nodes[-1])[1]
    outer = [edit for edit in inner if not start <= edit[0] <= end]
    statement, step = source.statement_of(nodes[0]), source.indentation_step()
    indentation = source.indentation(statement) or ""
    is_whole = part.statements == function.node.body[bool(ast.get_docstring(function.node)) :]
    if is_whole and not (lifted or part.split or function.node.decorator_list or "self" in given):
        at, before = source.span(function.node)[0], source.indentation(function.node)
        return Extraction([], [(at, at, f"@{module}.cached\n{before}"), *inner])
    body = _body(part, inner)
    helper, results = source.unused_name("load_sample"), outputs(part)
    lead, returned = "", list(results)
    if part.split:
        first_steps, other_steps = (_new_name(function, name, ()) for name in ("first_steps", "other_steps"))
        call = part.split.call
        given[first_steps] = first_steps
        lead = f"{first_steps}, {other_steps} = {module}.split({source.text_of(call.func)}, {part.split.steps})"
        lead += f"\n{indentation}"
        outer.append((*source.span(call.func), other_steps))
        images = ", ".join(map(source.text_of, part.split.inputs()))
        returned = [f"{first_steps}({name})" if name == images else name for name in results]
        if not part.statements:
            body = (f"return {first_steps}(" + "\n".join(body) + ")").splitlines()
        elif images not in results:
            body += [f"{images} = {first_steps}({images})"]
    calling = f"{helper}({', '.join(given)})"
    if part.statements:
        outer.append((start, end, lead + (f"{', '.join(results)} = {calling}" if results else f"return {calling}")))
        body += [f"return {', '.join(returned)}"] * bool(results)
    else:
        outer += [(source.span(statement)[0],) * 2 + (lead,), (start, end, calling)]
    head = [f"@{module}.cached", f"def {helper}({', '.join(given.values())}):"]
    return Extraction([*head, *(step * bool(line) + line for line in body)], outer)


def applied(text: str, edits: list[TextEdit]) -> str:
    for start, end, new in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        text = text[:start] + new + text[end:]
    return text
