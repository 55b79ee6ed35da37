"""The write guard: keeps a measured run from changing the user's files. See docs/write-guard.md.

`overlay` stores what was diverted, `policy` decides what is, and `changes` carries it out. `stdlib`, `temporary`,
`libraries`, `checkpoints`, `trackers` and `hub` route the script's calls there.
"""

from __future__ import annotations

import os

from . import checkpoints, hub, libraries, policy, state, stdlib, temporary, trackers, zones

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

#: If set, called with the path of each file opened for reading, as the script spelled it.
on_read: Callable[[str], None] | None = None


def install(scratch: str, allowed: list[str], cap_bytes: int, report: Callable[[str, str], None]) -> None:
    """Guard this process. Every process of a run passes the same existing folder as `scratch`."""
    if state.scratch:
        return
    state.attach(scratch, cap_bytes, report)
    state.raise_flag(state.SEALED)
    state.raise_flag(state.LOCKED)
    temporary.install()
    zones.configure(allowed)
    stdlib.install()
    checkpoints.install()
    libraries.install()
    trackers.install()
    hub.install()


def note_model() -> None:
    """This process trains, so any bytes that it writes may be weights."""
    state.trainer_pid = os.getpid()
