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
    temporary.install()
    zones.configure(allowed)
    stdlib.install()
    checkpoints.install()
    libraries.install()
    trackers.install()
    hub.install()


def seal() -> None:
    """Training begins in this process: from here on, nothing that it computes may last."""
    if not state.scratch or policy.in_trainer():
        return
    from . import handles, landlock  # Only the training process pays for these.

    state.trainer_pid = os.getpid()
    state.raise_flag(state.SEALED)
    libraries.flush_open_files()
    handles.divert_all()
    temporary.redirect_subprocesses()
    if os.environ.get("STALLCHECK_NO_LANDLOCK") != "1" and landlock.version():
        zones.prepare_for_lock()
        state.raise_flag(state.LOCKED)
        if landlock.restrict(zones.writable_roots()):
            state.report("locked", "")
