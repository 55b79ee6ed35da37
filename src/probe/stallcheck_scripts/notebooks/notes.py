"""Tells the user what of a notebook did not run."""

from __future__ import annotations

import sys

from stallcheck_probe import link

#: The number of the running cell.
cell = 0


def skipped(what: str) -> None:
    """`what` leaves out the arguments, which may hold a token."""
    note = f"{what} in cell {cell}"
    # If the notebook then fails, its last output is all that the user sees.
    print(f"stallcheck skipped {note}", file=sys.stderr)
    link.send("guard", action="skipped", path=note)
