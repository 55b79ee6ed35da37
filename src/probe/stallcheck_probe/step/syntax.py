"""Reads the running loop's source: which branches come round every N steps, and whether it has epochs left."""

from __future__ import annotations

import ast
import functools
import linecache
import operator
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import frames

_LOOPS = (ast.For, ast.While)
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
# Calls that a branch may make without being worth waiting for.
_LIGHT_CALL = re.compile(
    "|print|info|debug|item|format|time|perf_counter|append|len|float|int|str|round|sum|mean|min|max|write|flush|log"
    "|add_scalar|set_description|set_postfix|step|zero_grad|update|reset|clip_grad_norm_|unscale_"
)


@functools.cache
def tree(file: str) -> ast.AST | None:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return None


def statements_at(frame: FrameType) -> list[ast.stmt]:
    """Those of the frame's own function that hold its line, outermost first."""
    found: list[ast.stmt] = []
    pending = list(getattr(tree(frame.f_code.co_filename), "body", ()))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.expr) or not getattr(node, "lineno", 0) <= frame.f_lineno <= _last_line(node):
            continue
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            found = []
        if isinstance(node, ast.stmt):
            found.append(node)
        pending = list(ast.iter_child_nodes(node))
    return found


def _last_line(node: ast.AST) -> int:
    return getattr(node, "end_lineno", None) or 0


def _number(node: ast.AST, frame: FrameType) -> int | None:
    try:
        value = _value(node, frame)
    except Exception:
        return None
    return value if type(value) is int else None


def _value(node: ast.AST, frame: FrameType) -> Any:
    """Looks names up and adds, but calls nothing."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return (frame.f_locals if node.id in frame.f_locals else frame.f_globals)[node.id]
    if isinstance(node, ast.Attribute):
        return getattr(_value(node.value, frame), node.attr)
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return _value(node.value, frame)[node.slice.value]
    if isinstance(node, ast.BinOp):
        return _ARITHMETIC[type(node.op)](_number(node.left, frame), _number(node.right, frame))
    raise LookupError


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def _loops_around_step(stack: list[FrameType]) -> Iterator[tuple[FrameType, ast.stmt]]:
    """The user's functions that take part in each step, from the innermost out to the training loop."""
    for frame in reversed(stack):
        if frames.is_own_file(frame.f_code.co_filename) and (statements := statements_at(frame)):
            loops = [node for node in statements if isinstance(node, _LOOPS)]
            yield frame, loops[0] if loops else statements[0]
            if loops:
                return


def counted_branches(stack: list[FrameType]) -> dict[tuple[str, int, str, str], tuple[int, int]]:
    """Each `if counter % period == 0` that does real work, with the two numbers. By file, line, function and callee."""
    found = {}
    for frame, scope in _loops_around_step(stack):
        for branch in (node for node in ast.walk(scope) if isinstance(node, ast.If)):
            calls = (node for statement in branch.body for node in ast.walk(statement) if isinstance(node, ast.Call))
            call = next((call for call in calls if not _LIGHT_CALL.fullmatch(_called(call))), None)
            for test in ast.walk(branch.test):
                if call and isinstance(test, ast.BinOp) and isinstance(test.op, ast.Mod):
                    counter, period = _number(test.left, frame), _number(test.right, frame)
                    if counter is not None and period and period > 1:
                        key = (frame.f_code.co_filename, call.lineno, frame.f_code.co_name, _called(call))
                        found[key] = (counter, period)
    return found


def epoch_end(stack: list[FrameType]) -> str:
    """What ending the epoch in this fetch would lead to.

    `nothing`: the next epoch begins at once. `safe`: a `for` loop ends as usual, and another epoch is sure to follow.
    `unknown`: it might raise, be noticed, or end the training, after which a script saves and uploads.
    """
    for depth in reversed(range(len(stack))):
        frame, statements = stack[depth], statements_at(stack[depth])
        if not statements:
            return "unknown"
        header = statements[-1]
        is_generator = frame.f_code.co_flags & frames.GENERATOR_FLAG
        if isinstance(header, ast.For) and not is_generator:
            is_direct = not any(frames.is_own_file(each.f_code.co_filename) for each in stack[depth + 1 :])
            return _after_loop(stack[: depth + 1], statements, is_direct and _only_wraps(header.iter))
        expects_end = any(isinstance(node, ast.Try) for node in statements) or isinstance(header, ast.For)
        delegates = isinstance(getattr(header, "value", None), ast.YieldFrom)
        if not (is_generator and (expects_end or delegates)) and frame.f_code.co_name != "__next__":
            return "unknown"
    return "unknown"


def has_another_epoch(stack: list[FrameType]) -> bool:
    """Whether ending the epoch in this fetch is sure not to end the training."""
    loops = [(frame, node) for frame in stack for node in statements_at(frame) if isinstance(node, _LOOPS)]
    return epoch_end(stack) != "unknown" and len(loops) > 1 and _has_rounds_left(loops[-2][1], loops[-2][0])


def _only_wraps(iterable: ast.expr) -> bool:
    """Any other call may build the loader anew for each epoch."""
    calls = (node for node in ast.walk(iterable) if isinstance(node, ast.Call))
    return all(_called(call) in ("enumerate", "zip", "iter", "len", "tqdm", "track") for call in calls)


def _after_loop(stack: list[FrameType], statements: list[ast.stmt], restarts_plainly: bool) -> str:
    *outer, inner = statements
    is_whole_body = outer and isinstance(outer[-1], _LOOPS) and outer[-1].body == [inner]
    if restarts_plainly and is_whole_body and not getattr(inner, "orelse", None):
        return "nothing"
    for frame in reversed(stack):
        around = outer if frame is stack[-1] else statements_at(frame)
        if loops := [node for node in around if isinstance(node, _LOOPS)]:
            return "safe" if _has_rounds_left(loops[-1], frame) else "unknown"
    return "unknown"


def _has_rounds_left(loop: ast.For | ast.While, frame: FrameType) -> bool:
    if isinstance(loop, ast.While):
        return isinstance(loop.test, ast.Constant)
    for call in (node for node in ast.walk(loop.iter) if isinstance(node, ast.Call)):
        if _called(call) == "count" and call is loop.iter:
            return True
        if _called(call) in ("range", "trange") and len(call.args) in (1, 2):
            current, stop = _number(loop.target, frame), _number(call.args[-1], frame)
            return current is not None and stop is not None and current + 1 < stop
    return False
