"""Wraps a function where it is, since the script may hold it under any name."""

from __future__ import annotations

import types
from types import CodeType
from typing import Any, Callable


def divert(function: types.FunctionType, wrap: Callable[[Any], Any]) -> None:
    code = function.__code__
    twin = types.FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    function.__code__ = _passing_on(len(code.co_freevars))
    function.__defaults__, function.__kwdefaults__ = None, {"_stallcheck_to": wrap(twin)}


def _passing_on(free_variables: int) -> CodeType:
    """Code that calls its keyword default. A function takes only code with as many free variables as its own has."""
    names = ", ".join(f"cell{number}" for number in range(free_variables))
    source = (
        f"def outer({names}):\n"
        "    def loader(*arguments, _stallcheck_to, **keywords):\n"
        f"        if not _stallcheck_to: [{names}]\n"
        "        return _stallcheck_to(*arguments, **keywords)\n"
        "    return loader\n"
    )
    scope: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), scope)
    code: CodeType = scope["outer"](*[None] * free_variables).__code__
    return code
