"""Follows a setting's value backwards through the source, to all that may decide it.

It goes by names, and so finds too much rather than too little. A fresh launch shows which lead is the true one.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from .. import origins
from . import sources
from .edit import opposite, plain_name
from .sites import Caller
from .sources import Source, last_name, text_in

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_PASSING_ON = ("int", "bool", "str", "min", "max", "strtobool", "str2bool", "field")
_TIDYING = ("lower", "upper", "strip")
_LOOKUPS = ("get", "pop", "getint", "getboolean", "getenv", "setdefault")
_DECLARING = ("add_argument", "option")
_REPORTING = re.compile("print|info|debug|warning|log|format")


@dataclass
class Key:
    """A name under which a flag or a config file may give the value."""

    name: str
    #: Those before it, as `cfg` and `data` in `cfg.data.workers`.
    path: list[str]
    wanted: object


@dataclass
class Argument:
    """A call of the user's that passes the value on, or could."""

    source: Source
    call: ast.Call
    name: str
    given: ast.expr | None


@dataclass(frozen=True)
class _Place:
    source: Source
    #: The callers of the function that is being read, where they are known.
    callers: tuple[Caller, ...] = ()


class BackwardSlice:
    def __init__(self, words: str) -> None:
        """`words` matches the names that plainly mean this setting."""
        self._words = re.compile(words, re.IGNORECASE)
        self._seen: set[ast.AST] = set()
        self._origin = ""
        self.keys: list[Key] = []
        self.variables: list[tuple[str, object]] = []
        self.literals: list[tuple[Source, ast.Constant, object]] = []
        self.arguments: list[Argument] = []

    def is_meant_by(self, name: str) -> bool:
        return bool(self._words.search(name))

    def follow_argument(self, stack: list[Caller] | tuple[Caller, ...], name: str, wanted: object) -> bool:
        """From the parameter of that name, which `stack[0]` has called. False if it was surely not given."""
        source = sources.of(stack[0].file) if stack else None
        call = source and source.call_of(stack[0])
        if not source or not call:
            return False
        caller, place = stack[0], _Place(source, tuple(stack[1:]))
        self._origin = self._origin or caller.callee
        by_position = dict(zip(caller.parameters, call.args))
        given = next((each.value for each in call.keywords if each.arg == name), by_position.get(name))
        given = None if isinstance(given, ast.Starred) else given
        if source.is_own and (given or name in caller.parameters or caller.takes_any_keyword):
            self.arguments.append(Argument(source, call, name, given))
        if given:
            self._follow(given, place, wanted)
            return True
        for mapping in (each.value for each in call.keywords if each.arg is None):
            function = _function_around(source, call)
            if function and function.args.kwarg and function.args.kwarg.arg == last_name(mapping):
                self.follow_argument(place.callers, name, wanted)
            self.follow_key(name, _path(mapping), wanted, source)
        return False

    def follow_conditions(self, stack: list[Caller]) -> None:
        """From each `if` that guards nothing but this call, towards not making it."""
        source = sources.of(stack[0].file)
        if source and source.is_own and (call := source.call_of(stack[0])):
            for branch in (node for node in source.outwards(call) if isinstance(node, (ast.If, ast.IfExp))):
                body = branch.body if isinstance(branch, ast.If) else [branch.body]
                is_taken = any(call in ast.walk(each) for each in body)
                does_more = isinstance(branch, ast.If) and sum(not _reports(each) for each in body + branch.orelse) > 1
                if is_taken and (not does_more or self.is_meant_by(source.text_of(branch.test))):
                    self._follow(branch.test, _Place(source, tuple(stack[1:])), False)

    def follow_key(self, name: str, path: list[str], wanted: object, also_in: Source | None = None) -> None:
        """To whatever defines something of that name."""
        self.keys.append(Key(plain_name(name), path, wanted))
        for source in dict.fromkeys([*([also_in] if also_in else []), *sources.own()]):
            for value in _definitions(source, name, self._origin):
                self._follow(value, _Place(source), wanted)

    def _follow(self, node: ast.expr, place: _Place, wanted: object) -> None:
        if node in self._seen:
            return
        self._seen.add(node)
        if isinstance(node, ast.Constant):
            self.literals += [(place.source, node, wanted)] if place.source.is_own else []
        elif isinstance(node, ast.Name):
            self._follow_name(node, place, wanted)
        elif isinstance(node, (ast.Attribute, ast.Subscript)):
            self._follow_lookup(node, last_name(node), _path(node.value), place, wanted)
        elif isinstance(node, ast.Call):
            self._follow_call(node, place, wanted)
        else:
            for operand, value in _operands(node, wanted):
                self._follow(operand, place, value)

    def _follow_name(self, node: ast.Name, place: _Place, wanted: object) -> None:
        source, function = place.source, _function_around(place.source, node)
        inside = list(ast.walk(function)) if function else []
        assigned = [value for each in inside for target, value in _assignments(each) if _is_name(target, node.id)]
        defaults = _defaults(function) if function else {}
        is_local = bool(assigned) or node.id in defaults
        if not self._governs_nothing_else(node.id, node, source, inside if is_local else None):
            return
        for value in sorted(assigned, key=lambda value: -value.lineno):
            self._follow(value, place, wanted)
        if not is_local:
            self.follow_key(node.id, [], wanted, source)
        elif function and node.id in defaults:
            is_running = bool(place.callers) and function.name in (place.callers[0].callee, "__init__")
            if not (is_running and self.follow_argument(place.callers, node.id, wanted)):
                if is_running and origins.is_own(place.callers[0].file):
                    self.keys.append(Key(plain_name(node.id), [], wanted))
                else:
                    self.follow_key(node.id, [], wanted)
                if default := defaults[node.id]:
                    self._follow(default, _Place(source), wanted)

    def _follow_lookup(self, node: ast.expr, name: str | None, path: list[str], place: _Place, wanted: object) -> bool:
        if not name or not self._governs_nothing_else(name, node, place.source, None):
            return False
        if path[-1:] in (["environ"], ["getenv"]):
            self.variables.append((name, wanted))
        else:
            self.follow_key(name, path, wanted, place.source)
        return True

    def _follow_call(self, call: ast.Call, place: _Place, wanted: object) -> None:
        called, following = last_name(call.func), [*call.args, *(each.value for each in call.keywords)]
        if called in _TIDYING and isinstance(call.func, ast.Attribute):
            following = [call.func.value]
        elif called in _LOOKUPS or called == "getattr":
            # Only configparser names a section first, and takes its default by keyword.
            has_section = called in ("getint", "getboolean") and len(call.args) > 1 and text_in(call.args[1])
            at = int(called == "getattr" or bool(has_section))
            path = _path(call.func) if called == "getenv" else _path(call.func)[:-1]
            name = text_in(following[at]) if following[at:] else None
            following = following[at + 1 :] if self._follow_lookup(call, name, path, place, wanted) else []
        elif called not in _PASSING_ON:
            self._follow_result(called, call, place, wanted)
            return
        for each in following:
            self._follow(each, place, wanted)

    def _follow_result(self, called: str | None, call: ast.Call, place: _Place, wanted: object) -> None:
        """Of one of the user's functions."""
        for source in sources.own():
            for function in (node for node in source.nodes if isinstance(node, _FUNCTIONS) and node.name == called):
                reads_environment = bool(re.search("environ|getenv", source.text_of(function)))
                if reads_environment and call.args and (name := text_in(call.args[0])):
                    if self._follow_lookup(call, name, ["environ"], place, wanted):
                        for default in call.args[1:]:
                            self._follow(default, place, wanted)
                elif self._governs_nothing_else(function.name, call.func, place.source, None):
                    for result in (node.value for node in ast.walk(function) if isinstance(node, ast.Return)):
                        if result:
                            self._follow(result, _Place(source), wanted)

    def _governs_nothing_else(self, name: str, here: ast.AST, source: Source, scope: list[ast.AST] | None) -> bool:
        """A `--debug` that also shrinks the data set must keep its value."""
        if self.is_meant_by(name) or not source.is_own:
            return self.is_meant_by(name)
        places = [(source, scope)] if scope else [(each, each.nodes) for each in sources.own()]
        uses = ((each, node) for each, nodes in places for node in nodes if node is not here and _reads(node, name))
        return all(node in self._seen or self._is_harmless(each, node) for each, node in uses)

    def _is_harmless(self, source: Source, use: ast.AST) -> bool:
        for node in source.outwards(use):
            if isinstance(node, ast.keyword) and node.arg:
                return self.is_meant_by(node.arg)
            if isinstance(node, ast.stmt):
                return _reports(node)
        return False


def _operands(node: ast.expr, wanted: object) -> Iterator[tuple[ast.expr, object]]:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield node.operand, not wanted
    elif isinstance(node, ast.BoolOp):
        yield from ((value, wanted) for value in node.values)
    elif isinstance(node, ast.IfExp):
        yield from ((node.body, wanted), (node.orelse, wanted))
    elif isinstance(node, ast.Compare):
        other = node.comparators[0]
        if text := text_in(next(iter(getattr(other, "elts", [other])), None)):
            is_match_wanted = wanted == isinstance(node.ops[0], (ast.Eq, ast.In))
            if value := text if is_match_wanted else opposite(text):
                yield node.left, value


def _definitions(source: Source, name: str, origin: str) -> list[ast.expr]:
    """What overrides comes before what is only a default. `origin` is what the slice began at."""
    overrides: list[ast.expr] = []
    defaults: list[ast.expr] = []
    for node in source.nodes:
        for target, value in _assignments(node):
            if last_name(target) == name and not isinstance(target, ast.Name):
                overrides.append(value)
            elif _is_name(target, name) and not _function_around(source, node):
                defaults.insert(0, value)
        if isinstance(node, ast.Dict):
            overrides += [value for key, value in zip(node.keys, node.values) if text_in(key) == name]
        elif isinstance(node, _FUNCTIONS) and node.name == "__init__" and (default := _defaults(node).get(name)):
            defaults.append(default)
        elif isinstance(node, ast.Call) and last_name(node.func) != origin:
            keywords = {each.arg: each.value for each in node.keywords}
            overrides += [keywords[name]] if name in keywords else []
            declared = (text_in(each) or "" for each in [*node.args, keywords.get("dest")])
            if last_name(node.func) in _DECLARING and name in map(plain_name, declared) and "default" in keywords:
                defaults.append(keywords["default"])
    return overrides + defaults


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    if isinstance(node, ast.AnnAssign) and node.value:
        yield node.target, node.value
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts)
            else:
                yield target, node.value


def _defaults(function: ast.FunctionDef | ast.AsyncFunctionDef) -> dict[str, ast.expr | None]:
    """Of each parameter."""
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    return {each.arg: default for each, default in zip([*positional, *given.kwonlyargs], defaults)}


def _function_around(source: Source, node: ast.AST) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    return next((each for each in source.outwards(node) if isinstance(each, _FUNCTIONS)), None)


def _is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _reads(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node.func) in (*_LOOKUPS, "getattr") and name in map(text_in, node.args)
    return isinstance(getattr(node, "ctx", None), ast.Load) and last_name(node) == name


def _reports(statement: ast.AST) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and bool(_REPORTING.fullmatch(last_name(call.func) or ""))


def _path(node: ast.AST) -> list[str]:
    inner = _path(node.value) if isinstance(node, (ast.Attribute, ast.Subscript)) else []
    return [*inner, last_name(node) or ""]
