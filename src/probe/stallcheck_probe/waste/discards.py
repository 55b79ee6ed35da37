"""Finds what a fetch makes and never uses: `Outputs` in `src/recording/waste.rs`.

An output is altered as its call returns. If the sample comes out the same under the same seeds, it was not used. Sizes
could not tell that, since a spectrogram or a mean is small too.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from .. import frames, messages
from . import fingerprints, spoiling
from .refetching import OutOfTime, Refetcher
from .spoiling import SLICES, Slice
from .watcher import Ending, Watcher

_SAMPLES = 3
# From this many outputs on, some are altered one by one. Of fewer, slices are.
_SEVERAL, _MOST_PIECES, _MOST_AXES = 4, 12, 3
_GOLDEN_RATIO = 0.6180339887
# Values. The time that a smaller array takes does not depend on its size.
_LARGE = 4096

#: A site, and the user's lines that lead to it.
Key = tuple[int, tuple[tuple[str, int, str], ...]]


@dataclass
class _Group:
    """What one site made for one sample, when it was called from one place."""

    shapes: list[tuple[int, ...]] = field(default_factory=list)
    are_images: bool = False
    #: They are kept so that no later one gets the same address.
    outputs: list[object] = field(default_factory=list)

    def identity(self) -> tuple[int, ...]:
        return tuple(map(id, self.outputs))

    def values(self) -> int:
        return sum(map(math.prod, self.shapes))


class Discards:
    def __init__(self, sites: list[messages.Site], watcher: Watcher, refetcher: Refetcher) -> None:
        self._sites, self._watcher, self._refetcher = sites, watcher, refetcher
        # For each sample: what was made, the share that was unused, and whether that is of slices.
        self._found: dict[Key, list[tuple[_Group, float, bool]]] = {}
        self._samples = 0
        self._indices: list[Any] = []
        self._usual = 0

    def run(self) -> list[messages.Outputs]:
        with contextlib.suppress(OutOfTime):
            for index in self._refetcher.indices[:_SAMPLES]:
                self._indices = [index]
                if not self._examine_sample():
                    break
        # One random crop may be small by chance.
        return [self._describe(key, found) for key, found in self._found.items() if len(found) > 1 or not found[0][2]]

    def _examine_sample(self) -> bool:
        """False if there is no point in another."""
        self._usual = self._refetcher.outcome(self._indices, self._samples)
        outcome, groups, _ = self._fetch(None, (), None)
        if outcome != self._usual:  # It is random in some way that no seed reaches.
            return False
        # Sites that only hand the same arrays on share one test, since each takes several fetches.
        tested: dict[tuple[int, ...], tuple[float, bool]] = {}
        for key, group in sorted(groups.items(), key=lambda item: (-len(item[1].shapes), -item[1].values())):
            earlier = self._found.get(key, [])
            # What one sample uses is not discarded, however the next fares.
            if earlier and not earlier[-1][1]:
                tested.setdefault(group.identity(), (0.0, False))
            elif group.identity() not in tested:
                tested[group.identity()] = self._unused_share(key, group)
            self._found[key] = [*earlier, (group, *tested[group.identity()])]
        self._samples += 1
        return any(found[-1][1] for found in self._found.values())

    def _unused_share(self, key: Key, group: _Group) -> tuple[float, bool]:
        count, shape = len(group.shapes), group.shapes[0]
        if self._is_unused(key, range(count), None):
            return 1.0, False
        if count >= _SEVERAL:
            # A fixed stride could fall in with that of the frames that are used.
            spread = {int(piece * _GOLDEN_RATIO % 1 * count) for piece in range(_MOST_PIECES)}
            chosen = sorted(spread) if count > _MOST_PIECES else range(count)
            return 1 - self._used_share([(key, [number], None) for number in chosen]), False
        # No decoder makes just a part of an image.
        if group.are_images or math.prod(shape) < _LARGE:
            return 0.0, False
        # What is used is taken to be a box, as a crop is.
        axes = [axis for axis, length in enumerate(shape) if length >= SLICES][:_MOST_AXES]
        pieces = ([(key, range(count), Slice(axis, part)) for part in range(SLICES)] for axis in axes)
        return 1 - math.prod(map(self._used_share, pieces)), True

    def _used_share(self, pieces: Sequence[tuple[Key, Collection[int], Slice | None]]) -> float:
        """It gives up, and says that all are used, once half of them are."""
        used = 0
        for piece in pieces:
            used += not self._is_unused(*piece)
            if 2 * used >= len(pieces):
                return 1.0
        return used / len(pieces)

    def _is_unused(self, key: Key, numbers: Collection[int], part: Slice | None) -> bool:
        try:
            outcome, _, spoiled = self._fetch(key, numbers, part)
        except OutOfTime:
            raise
        except Exception:  # The user's code has noticed.
            return False
        return spoiled == len(numbers) and outcome == self._usual

    def _fetch(
        self, chosen: Key | None, numbers: Collection[int], part: Slice | None
    ) -> tuple[int, dict[Key, _Group], int]:
        """Alters the outputs with these numbers. Returns the sample's fingerprint, the groups and the count altered."""
        groups: dict[Key, _Group] = {}
        spoiled: list[int] = []

        def listen(site: int, frame: FrameType, inputs: list[object]) -> Ending | None:
            if chosen and site != chosen[0]:
                return None
            key = (site, _path(frame if self._sites[site].get("line") else frame.f_back))

            def end(result: object) -> None:
                for output in spoiling.outputs_in(result):
                    group = groups.setdefault(key, _Group(are_images=fingerprints.is_image(output)))
                    group.shapes.append(spoiling.shape_of(output))
                    if not chosen:
                        group.outputs.append(output)
                    if key == chosen and len(group.shapes) - 1 in numbers:
                        undo.callback(spoiling.spoil(output, part))
                        spoiled.append(site)

            return end

        with contextlib.ExitStack() as undo, self._watcher.running(listen):
            return self._refetcher.outcome(self._indices, self._samples), groups, len(spoiled)

    def _describe(self, key: Key, found: list[tuple[_Group, float, bool]]) -> messages.Outputs:
        made = sum(len(group.shapes) for group, _, _ in found)
        return {
            "site": self._sites[key[0]],
            "path": [frames.at(*line) for line in key[1]],
            "per_sample": made / len(found),
            "are_images": found[0][0].are_images,
            "unused": sum(len(group.shapes) * unused for group, unused, _ in found) / made,
            "in_slices": any(in_slices and unused for _, unused, in_slices in found),
        }


def _path(frame: FrameType | None) -> tuple[tuple[str, int, str], ...]:
    """Within the fetch, and without comprehensions, as in a sampled stack."""
    found = []
    for each in frames.outwards(frame):
        code = each.f_code
        if code is Refetcher.fetch.__code__:
            break
        if frames.is_own_file(code.co_filename) and not code.co_name.endswith(">"):
            found.append((code.co_filename, each.f_lineno or 0, frames.function_name(each)))
    return tuple(reversed(found))
