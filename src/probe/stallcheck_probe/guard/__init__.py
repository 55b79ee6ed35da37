"""The write guard: what existed stays unchanged, and what the run made is gone. See docs/write-guard.md.

`overlay` stores what was diverted, `policy` decides what is, and `changes` carries it out. `stdlib`, `temporary`,
`libraries`, `databases`, `programs`, `services` and `trackers` route the script's calls there. `web`, `servers` and
`sockets` hold back what would change a server, and `native_code` stops what none of them would see.
"""

from __future__ import annotations

import os
from typing import Any, Callable

from .. import messages
from . import databases, libraries, native_code, programs, servers, services, sockets, stdlib, temporary, trackers, web
from .state import state

_PARTS = (stdlib, temporary, libraries, databases, native_code, programs, services, trackers, web, servers, sockets)
#: If set, called with the path of each file opened for reading, as the script spelled it.
on_read: Callable[[str], None] | None = None


def install(
    settings: dict[str, Any], report: Callable[[messages.GuardAction, str], None], stop: Callable[[str], None]
) -> None:
    """Guard this process. `stop` ends the run with a message, and does not return."""
    state.attach(settings)
    state.on_report, state.stop = report, stop
    for part in _PARTS:
        part.install()


def note_model() -> None:
    """This process holds a model, so any bytes that it writes may be weights."""
    state.model_pid = os.getpid()
