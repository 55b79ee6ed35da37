"""Times what the script does between two epochs."""

from __future__ import annotations


class Boundary:
    def __init__(self) -> None:
        self.delivered_at = 0.0
        self.previous_gap = 0.0
        self.stepped_at = 0.0
        self.stopped_at = 0.0
        self.stop_seconds = 0.0

    def note_stop(self, entered: float, now: float) -> None:
        self.stopped_at, self.stop_seconds = now, now - entered

    def seconds_until(self, next_epoch_began: float) -> float:
        """From the end of the last step. Some frameworks never ask for the batch after the last one."""
        ended = max(self.stopped_at, self.stepped_at)
        if ended < self.delivered_at:
            ended = self.delivered_at + self.previous_gap
        return max(next_epoch_began - ended, 0.0)

    def take_stop_seconds(self) -> float:
        seconds, self.stop_seconds = self.stop_seconds, 0.0
        return seconds
