"""Carries out the order to compare. Each finding is sent at once, since the script may not survive the next look."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterator
from time import perf_counter
from typing import Any, Callable

from .. import link, messages, ranks
from ..loaders import dispatch
from ..loaders.source import Epoch, InlineSource
from ..loop.history import LineHistory
from ..step import training
from ..step.task import Task, is_undisturbed
from . import fingerprints
from .discards import Discards
from .frozen import FrozenModules
from .piles import Piles
from .refetching import REVISITS, OutOfTime, Refetcher
from .repeats import Repeats
from .watcher import Watcher

# Of the time for the loader: when the first visits, the second visits and the altering must be over.
_TURNS = (0.25, 0.45, 0.95)
# Two sizes of batch tell the calls for each sample from those for each batch.
_SIZES = (2, 4)
_FEWEST_STEPS = 3
# Steps that are quick enough go on for this many seconds, to meet the few shapes that a batch may have.
_SECONDS_IN_LOOP, _MOST_STEPS = 0.3, 24
# Of the step. A frozen module that takes less is not worth an epoch of watching.
_NOTABLE_MODULE = 0.05
_EPOCHS = 2.5

Steps = Generator[int, "messages.Times", None]


class Comparing:
    def __init__(
        self, order: messages.Compare, epoch: Epoch, iterator: object, fetch: Callable[[], object], history: LineHistory
    ) -> None:
        """`fetch` gives the loader's next batch."""
        # It holds the iterator, whose workers would then outlive an epoch that ends during the steps.
        self._fetch = fetch if order["scope"] == "loader" else lambda: None
        self._order, self._source, self._length, self._history = order, epoch.source, epoch.length, history
        self._began, self._steps_left = perf_counter(), order["steps"]
        self._drawn = dispatch.recent_draws(iterator)
        self._found: messages.Comparisons = {}
        self._batches: list[int] = []

    def run(self) -> Task:
        scope, sites = self._order["scope"], self._order["sites"]
        if scope == "piles":
            yield from self._count_piles()
        elif scope == "step":
            yield from self._watch_loop(sites)
            yield from self._watch_frozen_modules()
        elif isinstance(self._source, InlineSource):
            yield from self._watch_loop(sites)
        elif not self._refetch(sites) and not (self._source.workers() or self._source.works_elsewhere):
            self._watch_fetches(sites)
        self._send()
        return None

    def _send(self) -> None:
        self._found["batches_are_constant"] = len(self._batches) > 1 and len(set(self._batches)) == 1
        link.send("profile", comparisons=self._found)

    def _follows_epochs(self) -> bool:
        return bool({"set_epoch", "epoch_state", "step_state"} & set(getattr(self._source, "hazards", ())))

    def _at(self, share: float) -> float:
        return self._began + share * self._order["seconds"]

    def _step(self, until: float, least: int, most: int, on_step: Callable[[messages.Times], None]) -> Steps:
        """Ranks go by the count alone, since their clocks differ."""
        taken, seconds = 0, 0.0
        while self._steps_left > 0 and taken < (least if ranks.are_several() else most):
            began = perf_counter()
            if not ranks.are_several() and began + seconds > (until if taken >= least else self._at(1)):
                break
            times = yield 1
            seconds, taken = perf_counter() - began, taken + 1
            self._steps_left -= times["batches"]
            on_step(times)

    @contextlib.contextmanager
    def _seeing_batches(self, note: Callable[[object], object]) -> Iterator[None]:
        self._source.ring.on_offer = note
        try:
            yield
        finally:
            self._source.ring.on_offer = None

    def _note_batch(self, batch: object) -> None:
        with contextlib.suppress(Exception):  # A batch may hold objects that raise at a mere look.
            if len(set(self._batches)) < 2:
                self._batches.append(fingerprints.of_result(batch).value)

    def _watch_loop(self, sites: list[messages.Site]) -> Steps:
        repeats, calls, batches = Repeats(sites), [0] * len(sites), 0

        def on_step(times: messages.Times) -> None:
            nonlocal calls, batches
            calls, batches = [sum(each) for each in zip(calls, repeats.calls)], batches + times["batches"]
            repeats.take_results()

        with self._seeing_batches(self._note_batch), Watcher(sites).running(repeats, in_loop=True):
            until = min(perf_counter() + _SECONDS_IN_LOOP, self._at(1))
            yield from self._step(until, _FEWEST_STEPS + 1, _MOST_STEPS, on_step)
        self._found["calls"] = repeats.findings([each / max(batches, 1) for each in calls])
        self._send()

    def _watch_frozen_modules(self) -> Steps:
        if "torch" not in sys.modules or not training.roots() or training.spreads_over_threads():
            return
        modules, busy, are_ordinary = FrozenModules(), 0.0, True

        def on_step(times: messages.Times) -> None:
            nonlocal busy, are_ordinary
            busy += times["seconds"] - times["wait"]
            are_ordinary &= is_undisturbed(times)

        def on_batch(batch: object) -> None:
            with contextlib.suppress(Exception):
                modules.note_batch(batch)

        with self._seeing_batches(on_batch):
            yield from self._step(self._at(1), 1, 1, lambda _: None)
            with modules.running():
                yield from self._step(self._at(1), 2, 2, on_step)
                # An evaluation runs the model without gradients too, so only ordinary steps give shares.
                shares = {_key(each): each["share"] for each in modules.findings(busy) if are_ordinary}
                if max(shares.values(), default=0.0) < _NOTABLE_MODULE:
                    return
                is_short = self._length and self._length < self._steps_left
                steps = round(_EPOCHS * (self._length or 0)) if is_short else _FEWEST_STEPS
                yield from self._step(self._at(0.8), 0, steps, on_step)
        found = [each for each in modules.findings(busy) if _key(each) in shares]
        self._found["frozen"] = found if are_ordinary else [{**each, "share": shares[_key(each)]} for each in found]
        if not self._follows_epochs() and any(each["takes_batch"] for each in found):
            refetcher = Refetcher.of(self._source, self._drawn, self._at(1))
            with contextlib.suppress(Exception):
                if refetcher and not refetcher.has_side_effects():
                    self._found["samples_are_fixed"] = refetcher.samples_are_fixed()

    def _count_piles(self) -> Steps:
        self._found["lines"] = self._history.early_and_late()
        self._send()
        if self._steps_left < _FEWEST_STEPS:
            return
        piles, step = Piles(), 0
        with piles.running():
            for _ in range(_FEWEST_STEPS):
                step += (yield 1)["batches"]
                piles.count(step)
        self._found["piles"] = piles.findings()

    def _watch_fetches(self, sites: list[messages.Site]) -> None:
        """The loader's own next batches, each made once, as the loop would have them made."""
        watcher, repeats, seconds = Watcher(sites), Repeats(sites), 0.0
        calls: list[list[int]] = []
        with contextlib.suppress(Exception):  # Such as the end of the epoch.
            while len(calls) < _MOST_STEPS and (began := perf_counter()) + seconds < self._at(
                _TURNS[1 + (len(calls) <= _FEWEST_STEPS)]
            ):
                with watcher.running(repeats):
                    batch = self._fetch()
                self._note_batch(batch)
                calls.append(repeats.calls)
                repeats.take_results()
                seconds = perf_counter() - began
        self._found["calls"] = repeats.findings([sum(each) / len(calls) for each in zip(*calls)])

    def _refetch(self, sites: list[messages.Site]) -> bool:
        """False if the samples cannot be fetched out of turn."""
        refetcher, watcher = Refetcher.of(self._source, self._drawn, self._at(1)), Watcher(sites)
        # The dataset is the user's, and may work only in a worker.
        with contextlib.suppress(Exception):
            if refetcher and not refetcher.has_side_effects():
                self._found["calls"] = self._visit_twice(refetcher, watcher, Repeats(sites))
                self._send()
                refetcher.deadline = self._at(_TURNS[2])
                self._found["outputs"] = [] if refetcher.is_stream else Discards(sites, watcher, refetcher).run()
        return "calls" in self._found

    def _visit_twice(self, refetcher: Refetcher, watcher: Watcher, repeats: Repeats) -> list[messages.Calls]:
        visits: list[tuple[list[Any], list[list[int]]]] = []
        calls: dict[int, list[int]] = {}
        indices = refetcher.indices
        with contextlib.suppress(OutOfTime, StopIteration):
            while indices and len(visits) < 4 * REVISITS:
                size = _SIZES[len(visits) % 2] if refetcher.collates else 1
                chosen, indices = indices[:size], indices[size:]
                refetcher.deadline = self._at(_TURNS[0] if len(visits) >= _FEWEST_STEPS else 1)
                with watcher.running(repeats):
                    batch = refetcher.fetch(chosen)
                calls.setdefault(len(chosen), repeats.calls)
                visits.append((chosen, repeats.take_results()))
                if len(chosen) == len(visits[0][0]):
                    self._note_batch(batch)
        repeats.is_revisiting, refetcher.deadline, revisited = True, self._at(_TURNS[1]), 0
        with contextlib.suppress(OutOfTime):
            for chosen, first in visits:
                # A second visit in this epoch says nothing of the next, where the loop has changed the dataset.
                if refetcher.is_stream or self._follows_epochs() or revisited >= REVISITS:
                    break
                with watcher.running(repeats):
                    refetcher.fetch(chosen)
                repeats.note_revisit(len(chosen), first, repeats.take_results())
                revisited += len(chosen)
        (few, of_few), (more, of_more) = min(calls.items()), max(calls.items())
        further = ((self._source.batch_size() or few) - few) / (more - few) if more > few else 0.0
        return repeats.findings([max(a + (b - a) * further, a) for a, b in zip(of_few, of_more)])


def _key(module: messages.FrozenModule) -> str:
    return f"{module['name']} {module['place']}"
