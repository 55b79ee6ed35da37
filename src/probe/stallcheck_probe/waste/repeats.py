"""Counts how often each watched call gives a result that it gave before: `Calls` in `src/recording/waste.rs`."""

from __future__ import annotations

from types import FrameType

from .. import messages
from ..loaders import randomness
from . import audio, fingerprints
from .watcher import Ending

# Of one site between two calls of `take_results`. A call in an inner loop would otherwise take all the time.
_CALLS_COMPARED = 64
# Each look at the generators takes some 50 microseconds.
_CALLS_WATCHED_FOR_DRAWS = 48


class _Tally:
    def __init__(self) -> None:
        self.count = self.conflicts = self.unreadable = self.revisits = self.changed_on_revisit = 0
        self.result_of: dict[int, int] = {}
        self.results: set[int] = set()
        self.are_detailed, self.draws = True, False
        self.rates: set[tuple[int, int] | None] = set()


class Repeats:
    """A `Listener`."""

    def __init__(self, sites: list[messages.Site]) -> None:
        self._sites = sites
        self._tallies = [_Tally() for _ in sites]
        self._kept: dict[int, object] = {}
        self._recent: list[list[int]] = [[] for _ in sites]
        #: Of each site, since the last `take_results`.
        self.calls = [0] * len(sites)
        #: While set, calls are second visits to samples, which would otherwise pass for repeats.
        self.is_revisiting = False

    def __call__(self, site: int, frame: FrameType, inputs: list[object]) -> Ending | None:
        self.calls[site] += 1
        if self.calls[site] > _CALLS_COMPARED:
            return None
        tally, given = self._tallies[site], fingerprints.of_inputs(inputs, self._kept)
        state = randomness.shared_state() if tally.count < _CALLS_WATCHED_FOR_DRAWS else None
        owner = frame.f_locals.get("self") if frame.f_code.co_name != "__init__" else None
        counters = fingerprints.counters(owner)

        def end(result: object) -> None:
            tally.draws |= state is not None and state != randomness.shared_state()
            tally.unreadable += 1  # Until it has been read.
            found = fingerprints.of_result(result)
            # An unread result may differ unseen, unless nothing but known values went into it.
            is_readable = found.is_data and (found.is_exact or given.is_exact)
            # A method that moves a cursor or a clock on cannot be left out, whatever it returns.
            tally.unreadable -= is_readable and counters == fingerprints.counters(owner)
            self._recent[site].append(found.value)
            if self.is_revisiting:
                return
            tally.count += 1
            tally.conflicts += tally.result_of.setdefault(given.value, found.value) != found.value
            tally.results.add(found.value)
            tally.are_detailed &= found.is_detailed and found.is_exact
            if "resampl" in self._sites[site]["function"].lower():
                tally.rates.add(audio.rates(frame, inputs, result))

        return end

    def take_results(self) -> list[list[int]]:
        """Of each site, in the order of its calls."""
        taken, self._recent = self._recent, [[] for _ in self._sites]
        self.calls = [0] * len(self._sites)
        return taken

    def note_revisit(self, samples: int, first: list[list[int]], second: list[list[int]]) -> None:
        for tally, before, now in zip(self._tallies, first, second):
            tally.revisits += samples * bool(before or now)
            tally.changed_on_revisit += samples * (before != now)

    def findings(self, per_batch: list[float]) -> list[messages.Calls]:
        return [
            {
                "site": site,
                "per_batch": calls,
                "count": tally.count,
                "inputs": len(tally.result_of),
                "results": len(tally.results),
                "conflicts": tally.conflicts,
                "unreadable": tally.unreadable,
                "are_detailed": tally.are_detailed,
                "draws": tally.draws,
                "revisits": tally.revisits,
                "changed_on_revisit": tally.changed_on_revisit,
                "rates": audio.common(tally.rates),
            }
            for site, tally, calls in zip(self._sites, self._tallies, per_batch)
            if tally.count
        ]
