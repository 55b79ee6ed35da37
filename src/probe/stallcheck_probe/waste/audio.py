"""Works out the sample rates between which a call resamples audio."""

from __future__ import annotations

import itertools
from types import FrameType

from .. import batches, frames

_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000, 192000)
# The rates are often given as a reduced fraction, and then only a caller knows them.
_CALLERS = 4


def rates(frame: FrameType, inputs: list[object], result: object) -> tuple[int, int] | None:
    """Two rates that the call or its callers name, and whose ratio is that of the signal's lengths."""
    before, after = (max(map(_length, batches.arrays_in(each)), default=0) for each in (inputs, result))
    named: set[int] = set()
    for each in frames.outwards(frame)[:_CALLERS] if before and after else ():
        named.update(value for value in _within_reach(each) if type(value) is int and value in _RATES)
        for stored, used in itertools.permutations(named, 2):
            if abs(before * used / stored - after) <= 2 + after / 1000:
                return stored, used
    return None


def _within_reach(frame: FrameType) -> list[object]:
    """Its variables and constants, and the settings that it names, as in `args.rate` or `self.config["rate"]`."""
    code, words = (
        frame.f_code,
        {*frame.f_code.co_names, *(each for each in frame.f_code.co_consts if type(each) is str)},
    )
    values = [*frame.f_locals.values(), *map(frame.f_globals.get, code.co_names), *code.co_consts]
    values += batches.attributes(frame.f_locals.get("self")).values()
    tables = [each if isinstance(each, dict) else getattr(each, "__dict__", {}) for each in values]
    return [*values, *(table[word] for table in tables for word in words if word in table)]


def common(found: set[tuple[int, int] | None]) -> tuple[int, int] | None:
    """The highest stored rate, if every call ends at one rate. A change of speed for augmentation does not."""
    known = [pair for pair in found if pair]
    return max(known) if len(known) == len(found) and len({used for _, used in known}) == 1 else None


def _length(array: object) -> int:
    return max(batches.shape_of(array), default=0)
