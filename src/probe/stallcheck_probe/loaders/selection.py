"""Finds out which loaders feed the training step."""

from __future__ import annotations

from time import perf_counter

from ..process import process
from .source import Source

# With an optimizer built but not stepped, this is probably validation.
PATIENCE_WITH_OPTIMIZER = 25.0
# With no model running, this is probably a pass for statistics, before the training.
PATIENCE_WITHOUT_MODEL = 10.0
# Optimizer steps without the chosen loader, after which another takes over.
STEPS_TO_TAKE_OVER = 8


class Selection:
    def __init__(self) -> None:
        self.primary: Source | None = None
        self.companions: list[Source] = []
        self.seen: dict[str, Source] = {}
        self.optimizer_exists = False
        self.loader_exists = False
        self.primary_trains = False
        # The loader that another thread than the training one fetched from last.
        self.in_background: Source | None = None
        self._since_step: dict[Source, None] = {}
        self._fed_last_step: dict[Source, None] = {}
        self._next: Source | None = None

    def note_fetch(self, source: Source) -> None:
        if not source.fetches:
            source.first_fetch_at = perf_counter()
            self.seen[f"{source.name} {source.place}"] = source
        source.fetches += 1
        if source.retired:
            return
        self._since_step.pop(source, None)
        self._since_step[source] = None

    def fetched_last(self, source: Source) -> bool:
        return next(reversed(self._since_step), None) is source

    def note_step(self) -> bool:
        """Returns whether any loader has given a batch since the last."""
        fed = self._since_step
        if not fed:  # A second optimizer, or a loop with no loader.
            return False
        for source in self._fed_last_step:
            if source not in fed:
                source.streak = 0
        for source in fed:
            source.streak += 1
        self._fed_last_step, self._since_step = fed, {}
        last = next(reversed(fed))
        if self.primary in fed and (self.primary is last or self.primary_trains):
            self.primary_trains = True
            self.companions += [s for s in fed if s.streak >= 2 and not (s.scores or self.includes(s))]
        elif last.streak >= (STEPS_TO_TAKE_OVER if self.primary_trains else 1):
            self._next = last
        return True

    def do_without(self, stand_in: Source) -> None:
        for source in (self.primary, self._next):
            if source:
                source.retired = True
        self.primary, self.companions, self.primary_trains, self._next = stand_in, [], True, None

    def includes(self, source: Source | None) -> bool:
        return source is self.primary or source in self.companions

    def takes(self, source: Source, named: bool) -> bool:
        """Whether this source becomes the training loader now. `named` is for the one that `--loader` gave."""
        trains = source is self._next
        if not trains and (self.primary or self._next or not self._will_do_without_steps(source, named)):
            return False
        self.primary, self.companions, self.primary_trains, self._next = source, [], trains, None
        return True

    def _will_do_without_steps(self, source: Source, named: bool) -> bool:
        if source.fetches < 3 or source.retired:
            return False
        waited = perf_counter() - source.first_fetch_at
        if self.optimizer_exists:
            return waited > PATIENCE_WITH_OPTIMIZER
        return named or process.model_seen_at > source.first_fetch_at or waited > PATIENCE_WITHOUT_MODEL

    def passed_over(self) -> list[Source]:
        return [source for source in self.seen.values() if not self.includes(source)][:8]
