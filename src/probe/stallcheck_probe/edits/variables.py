"""Which of a function's variables a run of statements reads, and which it surely assigns."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from .sources import Source

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (*_COMPREHENSIONS, ast.Lambda)


def walk(*nodes: ast.AST) -> Iterator[ast.AST]:
    return (each for node in nodes for each in ast.walk(node))


def stored(*nodes: ast.AST) -> set[str]:
    """Outside comprehensions, which have variables of their own."""
    found: set[str] = set()
    for node in (node for node in nodes if not isinstance(node, _SCOPES)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        found |= stored(*ast.iter_child_nodes(node))
    return found


def loaded(*nodes: ast.AST) -> list[str]:
    """In the order of the tree, each once."""
    found: list[str] = []
    for node in nodes:
        inner = loaded(*ast.iter_child_nodes(node))
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            inner = [node.id]
        elif isinstance(node, ast.AugAssign):
            inner += stored(node.target)
        elif isinstance(node, ast.Lambda):
            inner = [name for name in inner if name not in parameters(node)]
        elif isinstance(node, _COMPREHENSIONS):
            own = stored(*(each.target for each in node.generators))
            inner = loaded(node.generators[0].iter) + [name for name in inner if name not in own]
        found += inner
    return list(dict.fromkeys(found))


def parameters(function: ast.FunctionDef | ast.Lambda) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]


def flow(statements: Sequence[ast.stmt], bound: frozenset[str] = frozenset()) -> tuple[list[str], frozenset[str]]:
    """The names that may be read before they are assigned, and those that are surely assigned at the end."""
    reads: list[str] = []
    for statement in statements:
        blocks = list(_blocks(statement))
        head = [each for each in ast.iter_child_nodes(statement) if isinstance(each, (ast.expr, ast.withitem))]
        reads += [name for name in loaded(*(head if blocks else [statement])) if name not in bound]
        inside = bound | stored(*head)
        flows = [flow(block, inside) for block in blocks]
        reads += [name for inner, _ in flows for name in inner]
        if not blocks or isinstance(statement, ast.With):
            bound = flows[0][1] if blocks else inside
        elif isinstance(statement, ast.Try) or (isinstance(statement, ast.If) and statement.orelse):
            leaves = (ast.Raise, ast.Return)
            ends = [end for block, (_, end) in zip(blocks, flows) if not isinstance(block[-1], leaves)]
            bound = frozenset.intersection(*ends) if ends else bound
    return list(dict.fromkeys(reads)), bound


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        found = (getattr(owner, name, None) for name in ("body", "orelse", "finalbody"))
        yield from (block for block in found if isinstance(block, list) and block)


def blocks_in(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """However deep, but not those of further functions."""
    for block in _blocks(node):
        yield block
        for statement in block:
            yield from () if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) else blocks_in(statement)


def bound_before(source: Source, function: ast.FunctionDef, statement: ast.stmt) -> frozenset[str]:
    # The statement may be a stand-in, which is in no tree.
    statement = next(
        each
        for each in ast.walk(function)
        if isinstance(each, ast.stmt) and source.span(each) == source.span(statement)
    )
    bound, around = frozenset(parameters(function)), [statement, *source.outwards(statement)]
    for block in blocks_in(function):
        for at, each in enumerate(block):
            if each in around:
                heads = [part for part in ast.iter_child_nodes(each) if isinstance(part, (ast.expr, ast.withitem))]
                bound |= flow(block[:at])[1] | (stored(*heads) if each is not statement else set())
    return bound


def root_of(node: ast.AST) -> str | None:
    """`a` for `a.b[c].d`."""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def changed_in_place(*nodes: ast.AST) -> set[str | None]:
    """The names through which something is assigned, or whose method is called for its effect."""
    found = set()
    for node in walk(*nodes):
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            found.add(root_of(node))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            found.add(root_of(node.value.func) if isinstance(node.value.func, ast.Attribute) else None)
    return found - {None}


def unconditional(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a statement that are evaluated whenever it runs, the outer ones first."""
    yield node
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, (ast.If, ast.IfExp, ast.While, ast.Assert)):
        parts = [node.test]
    elif isinstance(node, (ast.BoolOp, ast.For)):
        parts = [node.values[0] if isinstance(node, ast.BoolOp) else node.iter]
    elif isinstance(node, _SCOPES) or (not isinstance(node, ast.With) and any(_blocks(node))):
        parts = [each.iter for each in getattr(node, "generators", ())][:1]
    for part in parts:
        yield from unconditional(part)
