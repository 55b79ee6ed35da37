"""Meters the making of batches, in a worker or in the training thread: `LoaderWork` in `src/recording`."""

from __future__ import annotations

import collections
import os
import sys
import threading
import time
from types import ModuleType
from typing import Any, Callable

from .. import guard, imports, link
from ..stacks import Sampler

PROFILE_FLAG = "profile-loader"

# Often enough for windows of a quarter of a second, and rarely enough to cost nothing.
_SEND_EVERY = 0.08
_SAMPLE_EVERY = 0.004
_MAX_FILES_SENT = 6
_NOT_DATA = ("/proc/", "/sys/", "/dev/")

_PORTABLE = sys.platform != "linux" or os.environ.get("STALLCHECK_SAMPLER") == "portable"

_os_open = os.open


def _family_cpu() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class Meter:
    def __init__(self) -> None:
        self.worker: int | None = None
        self.uses_network = False
        self._thread_id: int | None = None
        self._totals: dict[str, float] = collections.defaultdict(float)
        self._files: list[str] = []
        self._files_opened = 0
        self._sent_at = 0.0
        self._cpu_after_last_fetch: float | None = None
        self._schedstat: tuple[int, int | None] = (0, None)
        self._sampler: Sampler | None = None

    def measure(self, fetch: Callable[..., Any], *arguments: Any) -> Any:
        self._follow_profile_flag()
        totals, sampler = self._totals, self._sampler
        queued, family, cpu, began = self._run_queue(), _family_cpu(), time.thread_time(), time.perf_counter()
        if self.worker is not None and self._cpu_after_last_fetch is not None:
            totals["handover_cpu"] += family - self._cpu_after_last_fetch
        self._thread_id = threading.get_ident()
        if sampler:
            sampler.active = True
        try:
            batch = fetch(*arguments)
        finally:
            self._thread_id = None
            if sampler:
                sampler.active = False
        ended, cpu = time.perf_counter(), time.thread_time() - cpu
        self._cpu_after_last_fetch = _family_cpu()
        totals["batches"] += 1
        totals["seconds"] += ended - began
        totals["cpu"] += cpu
        totals["helper_cpu"] += max(self._cpu_after_last_fetch - family - cpu, 0.0)
        if queued is not None:
            totals["run_queue"] += (self._run_queue() or queued) - queued
        if ended - self._sent_at > _SEND_EVERY:
            self.flush()
        return batch

    def _follow_profile_flag(self) -> None:
        wanted = link.flag_is_set(PROFILE_FLAG)
        if wanted and not self._sampler:
            self._sampler = Sampler(_SAMPLE_EVERY, root=Meter.measure.__code__)
        elif self._sampler and not wanted:
            self._sampler.stop()
            self._sampler = None

    def measuring(self) -> bool:
        return self._thread_id is not None

    def flush(self) -> None:
        if not self._totals.get("batches"):
            return
        files = {"files": [os.path.abspath(file) for file in self._files], "files_opened": self._files_opened}
        link.send("work", worker=self.worker, uses_network=self.uses_network, **files, **self._totals)
        self._totals.clear()
        self._files, self._files_opened, self._sent_at = [], 0, time.perf_counter()
        if self._sampler:
            link.send("profile", loader_stacks=self._sampler.take())

    def _run_queue(self) -> float | None:
        if sys.platform != "linux" or _PORTABLE:
            return None
        thread_id, descriptor = self._schedstat
        try:
            if thread_id != threading.get_ident():
                self._schedstat = (threading.get_ident(), None)
                if descriptor is not None:
                    os.close(descriptor)
                descriptor = _os_open("/proc/thread-self/schedstat", os.O_RDONLY)
                self._schedstat = (threading.get_ident(), descriptor)
            return None if descriptor is None else int(os.pread(descriptor, 96, 0).split()[1]) / 1e9
        except OSError:
            return None

    def note_read(self, path: str) -> None:
        if self._thread_id is not None and not path.endswith((".py", ".pyc")) and not path.startswith(_NOT_DATA):
            self._files_opened += 1
            if len(self._files) < _MAX_FILES_SENT:
                self._files.append(path)

    def note_sleep(self, seconds: float) -> None:
        if self._thread_id == threading.get_ident():
            self._totals["slept"] += seconds

    def note_connect(self) -> None:
        self.uses_network |= self._thread_id is not None


meter = Meter()


class _TimedSleep:
    """Tells a sleeping loader from one that waits for files. An object, so that it never binds as a method."""

    __name__ = __qualname__ = "sleep"
    __module__ = "time"

    def __init__(self) -> None:
        self._sleep = time.sleep

    def __call__(self, seconds: float, /) -> None:
        self._sleep(seconds)
        meter.note_sleep(seconds)

    def __reduce__(self) -> str:
        return "sleep"


def _watch_connections(socket: ModuleType) -> None:
    real_connect = socket.socket.connect

    def connect(self: Any, address: Any) -> None:
        if isinstance(address, tuple):
            meter.note_connect()
        real_connect(self, address)

    socket.socket.connect = connect


def install() -> None:
    guard.on_read = lambda path: meter.note_read(path)
    imports.after_import("socket", _watch_connections)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: globals().update(meter=Meter()))
    # With procfs the supervisor sees what a thread is blocked on, so sleeping needs no wrapper.
    if _PORTABLE:
        time.sleep = _TimedSleep()  # type: ignore[assignment]
