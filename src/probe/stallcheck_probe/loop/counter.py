"""Counts steps. A step is one batch through the model, however many fetches make it and whenever weights change."""

from __future__ import annotations

# An optimizer that sits out this many updates no longer sets the pace.
_LEAD_LAPSES = 8
# Looking ahead and uneven epochs move the ratio of fetches to steps by less than this.
_NEARLY_ONE = 0.1


class StepCounter:
    """An update closes a cycle, whose steps are told from its fetches and its backward passes.

    | Loop                  | Fetches | Passes | Steps |
    | Accumulation          | 4       | 4      | 4     |
    | Rebatching            | 4       | 1      | 1     |
    | Two losses, or L-BFGS | 1       | many   | 1     |
    | A fetch that is split | 0       | 1      | 1     |
    | A second optimizer    | 0       | 1      | 0     |
    """

    def __init__(self) -> None:
        self.steps = 0
        self.updates = 0
        self.fetches_per_step = 1.0
        self._fetches = 0
        self._passes: list[object] = []
        self._lead: int | None = None
        self._lead_at = 0
        self._totals = (0, 0)

    def steps_so_far(self) -> int:
        """With those that are accumulated for the next update."""
        return self.steps + min(len(self._passes), self._fetches)

    def note_pass(self, site: object) -> None:
        if len(self._passes) < 4096:
            self._passes.append(site)

    def note_fetch(self) -> None:
        fetches, steps = self._totals
        if steps and not self._fetches:  # Only now are all the steps known that the earlier fetches made.
            ratio = fetches / steps
            self.fetches_per_step = 1.0 if abs(ratio - 1) < _NEARLY_ONE else round(ratio, 3)
        self._fetches += 1

    def note_update(self, optimizer: object | None, has_source: bool) -> int:
        """Returns the steps that it completes. `optimizer` is None where the loop has none."""
        fetches, passes = self._fetches, self._passes
        self._fetches, self._passes = 0, []
        self.updates += 1
        if fetches or self._lead is None or self.updates > self._lead_at + _LEAD_LAPSES:
            self._lead = id(optimizer)
        if self._lead != id(optimizer):
            return 0
        self._lead_at = self.updates
        if fetches:
            steps = min(len(passes), fetches) or fetches
        elif has_source:
            steps = int(bool(passes) and optimizer is not None)
        else:
            steps = passes.count(passes[0]) if passes else 1
        self.steps += steps
        self._totals = (self._totals[0] + fetches, self._totals[1] + steps)
        return steps

    def follow_new_source(self) -> None:
        self.fetches_per_step, self._fetches, self._totals = 1.0, 0, (0, 0)
