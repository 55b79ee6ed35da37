"""Patch a module once the script has imported it, without importing it ourselves."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


def _print_fault(fault: BaseException) -> None:
    sys.excepthook(type(fault), fault, fault.__traceback__)


#: Called when a patch raises. The import itself still succeeds.
on_fault: Callable[[BaseException], None] = _print_fault

_waiting: dict[str, list[Callable[[ModuleType], object]]] = {}


def after_import(module_name: str, patch: Callable[[ModuleType], object]) -> None:
    """Run `patch` once the module has finished importing, or at once if it is already imported."""
    module = sys.modules.get(module_name)
    if module is not None and module_name not in _waiting:
        _apply(patch, module)
        return
    _waiting.setdefault(module_name, []).append(patch)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _apply(patch: Callable[[ModuleType], object], module: ModuleType) -> None:
    try:
        patch(module)
    except Exception as fault:
        on_fault(fault)


class _NotifyingLoader:
    """Stands in for a loader until the module runs, so that the module only ever sees its real one."""

    def __init__(self, name: str, spec: ModuleSpec) -> None:
        self._name = name
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        # Lazy packages put another object in their own place.
        imported = sys.modules.get(self._name, module)
        for patch in _waiting.pop(self._name, ()):
            _apply(patch, imported)


class _Finder:
    def __init__(self) -> None:
        # Other import hooks also ask every finder, this one included.
        self._searching: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting or (search := (get_ident(), name)) in self._searching:
            return None
        self._searching.add(search)
        try:
            for finder in list(sys.meta_path):
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _NotifyingLoader(name, spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(search)


_FINDER = _Finder()
