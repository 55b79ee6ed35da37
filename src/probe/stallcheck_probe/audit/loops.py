"""Lets the script out of its training loops after a few steps, so that the code after them runs too.

Each loop of the user's is compiled with one more line at its top: `if <its key> in <to leave>: break`.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import re
import zlib
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Any

from .. import frames, origins
from ..edits import patched
from ..step import syntax

_NAME = "__stallcheck_loops_to_leave__"
# Their loops are compiled by something other than Python, and are no training loops.
_COMPILED = re.compile("jit|script|compile|vectorize|stencil|kernel|tf.function")

_to_leave: set[int] = set()


def install() -> None:
    setattr(builtins, _NAME, _to_leave)
    patched.prepare_tree = with_exits
    patched.claim_main_script()
    real = SourceFileLoader.get_code

    def get_code(self: Any, fullname: str) -> CodeType | None:
        is_own = origins.is_own(self.path)
        return patched.compiled(self.get_data(self.path), self.path) if is_own else real(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign]


def _key(file: str, loop: ast.stmt) -> int:
    return zlib.crc32(f"{file}:{loop.lineno}".encode(errors="replace"))


def with_exits(tree: ast.AST, file: str) -> None:
    pending = [tree]
    while pending:
        node = pending.pop()
        decorators = "".join(map(ast.unparse, getattr(node, "decorator_list", ())))
        if getattr(node, "name", "") == "forward" or _COMPILED.search(decorators):
            continue
        pending.extend(ast.iter_child_nodes(node))
        if isinstance(node, (ast.For, ast.While)):
            key = _key(file, node)
            exit = ast.parse(f"if {key} in {_NAME}:\n    {_NAME}.discard({key})\n    break").body[0]
            for part in ast.walk(exit):
                ast.copy_location(part, node.body[0])
            node.body.insert(0, exit)


def around(stack: list[FrameType]) -> set[int]:
    """The loops whose bodies are running. A generator's belong to whoever takes from it."""
    own = (frame for frame in stack if origins.is_own(frame.f_code.co_filename))
    return {
        _key(frame.f_code.co_filename, loop)
        for frame in own
        if not frame.f_code.co_flags & frames.GENERATOR_FLAG
        for loop in syntax.statements_at(frame)
        if isinstance(loop, (ast.For, ast.While)) and frame.f_lineno >= loop.body[0].lineno
    }


def leave(stack: list[FrameType]) -> None:
    """At their next turn."""
    _to_leave.update(around(stack))


def stop_frameworks(stack: list[FrameType]) -> None:
    """As their own early stopping does."""
    for frame in stack:
        package = frames.package_of(frame)
        with contextlib.suppress(AttributeError, RuntimeError):
            if package in ("lightning", "pytorch_lightning"):
                frames.self_of(frame).trainer.should_stop = True
            elif package == "transformers":
                frames.self_of(frame).control.should_training_stop = True


def expects_an_end(stack: list[FrameType]) -> bool:
    """Whether a fetch here may raise StopIteration. A bare `next(batches)` counts on the loader's length."""
    own = (frame for frame in reversed(stack) if origins.is_own(frame.f_code.co_filename))
    frame = next((frame for frame in own if not frame.f_code.co_flags & frames.GENERATOR_FLAG), None)
    statements = syntax.statements_at(frame) if frame else []
    if not statements or hasattr(statements[-1], "body") or any(isinstance(node, ast.Try) for node in statements):
        return True
    calls = (node for node in ast.walk(statements[-1]) if isinstance(node, ast.Call) and len(node.args) < 2)
    return not any(ast.unparse(call.func).endswith(("next", "__next__")) for call in calls)
