"""Keeps a thin record of which line the loop is on, to tell later which line has grown: `LineOverTime`."""

from __future__ import annotations

import collections
import linecache
import time

from .. import frames, messages, origins

_MAX_SAMPLES = 4000
_MAX_LINES = 12
# With fewer in each third, a line's share is mostly chance.
_FEWEST_SAMPLES = 20
_REPEATS = 5

#: The user's lines on the stack, outermost first.
_Lines = tuple[tuple[str, int, str], ...]


class LineHistory:
    def __init__(self) -> None:
        self._samples: list[_Lines] = []
        self._looks, self._stride = 0, 1

    def look(self, thread_id: int) -> None:
        """From another thread. A long run looks ever less often, so that its samples stay evenly spread."""
        self._looks += 1
        if not self._looks % self._stride:
            self._samples.append(_lines_of(thread_id))
        if len(self._samples) > _MAX_SAMPLES:
            self._samples, self._stride = self._samples[::2], 2 * self._stride

    def early_and_late(self) -> list[messages.LineOverTime]:
        samples = self._samples[:]
        third = len(samples) // 3
        if third < _FEWEST_SAMPLES:
            return []
        early, late = (collections.Counter(part) for part in (samples[:third], samples[-third:]))
        return [
            {
                "place": frames.at(*lines[-1]),
                "sources": [text.strip()[:200] for file, line, _ in lines for text in _with_loop(file, line)],
                "early": early[lines] / third,
                "late": count / third,
            }
            for lines, count in late.most_common(_MAX_LINES)
            if lines
        ]


def _with_loop(file: str, line: int) -> list[str]:
    """The line, after the head of the loop that it is directly in, which names what it goes through."""
    text = linecache.getline(file, line)
    depth = len(text) - len(text.lstrip())
    earlier = (linecache.getline(file, number) for number in range(line - 1, 0, -1))
    head = next((each for each in earlier if each[:depth].strip()), "")
    return [head, text] if head.lstrip().startswith("for ") else [text]


def fixed_work() -> float:
    """Seconds for a piece of Python that never changes. The median leaves out the turns of other threads."""
    seconds = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        sum(number * number for number in range(400))
        seconds.append(time.perf_counter() - began)
    return sorted(seconds)[_REPEATS // 2]


@frames.OfAnotherThread()
def _lines_of(thread_id: int) -> _Lines:
    codes = [(frame.f_code, frame.f_lineno or 0) for frame in reversed(frames.of_thread(thread_id))]
    return tuple(
        (code.co_filename, line, getattr(code, "co_qualname", code.co_name))
        for code, line in codes
        if (origins.is_own(code.co_filename) or origins.is_of_started_package(code.co_filename))
        and (code.co_name == "<module>" or not code.co_name.endswith(">"))
    )
