"""Keeps a forked worker from a garbage collection that the probe's own objects have made due."""

from __future__ import annotations

import gc
import os
import sys

# Python 3.12 freezes a few hundred objects by itself. A script that freezes any has far more.
_FROZEN_BY_PYTHON = 2000


def install() -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_reset_counts)


def _reset_counts() -> None:
    """A child inherits the counts. If a full collection is near, each new worker makes it, and copies the heap."""
    if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
        # The only way to zero them without a collection.
        gc.freeze()
        gc.unfreeze()
