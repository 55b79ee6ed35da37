"""Which servers the run may change, and what happens to a change to any other."""

from __future__ import annotations

import os

from . import real
from .state import state

#: The names that each address was looked up by.
_names: dict[str, list[str]] = {}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def note_lookup(name: str, address: str) -> None:
    if name not in _names.setdefault(address, []):
        _names[address].append(name)


def name_of(address: str) -> str:
    return _names.get(address, [address])[-1]


def _marker(port: int) -> str:
    return os.path.join(state.folder, "own", f"port-{port}")


def note_listener(port: int) -> None:
    real.touch(_marker(port))


def is_own_port(port: int | None) -> bool:
    """Whether a process of this run listens on it."""
    return bool(port and real.status(_marker(port)))


def is_allowed(host: str, port: int | None = None) -> bool:
    host = host.strip("[]").lower()
    names = {host, *_names.get(host, ())}
    if names & set(_THIS_MACHINE):
        names.update(_THIS_MACHINE)
        if is_own_port(port):
            return True
    return any(name in state.allowed_hosts or f"{name}:{port}" in state.allowed_hosts for name in names)


def hold_back(action: str, scheme: str, host: str, port: int | None, path: str = "") -> None:
    """`held_back_host` in `src/supervisor/stop.rs` reads this form."""
    state.report("upload_suppressed", f"{action} {scheme}://{host}{f':{port}' if port else ''}{path}")


def stop(what: str, host: str) -> None:
    state.stop(
        f"the script was stopped by the write guard. {what}\nTake that step out for this run. Or, only if the run may "
        f"change what is stored there, add --allow-host {host}: what it sends is then real, and its weights and "
        "scores come from replayed batches."
    )


def stop_for_answer(action: str, host: str) -> None:
    stop(f"It needs the answer to a {action} on {host}, which was held back because it may change that server.", host)
