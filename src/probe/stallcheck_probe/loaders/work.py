"""Meters the making of batches, in a worker or in the training thread: `LoaderWork` in `src/recording`."""

from __future__ import annotations

import collections
import contextlib
import os
import sys
import threading
import time
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Literal, cast

from .. import core_wait, guard, hooks, imports, link, messages, spans
from ..hooks import Around
from ..process import process
from ..stacks import Sampler, passing_functions
from . import dispatch, sending
from .inspection import Inspector

Amount = Literal["batches", "seconds", "cpu", "helper_cpu", "handover_cpu", "run_queue", "slept"]
PROFILE_FLAG = "profile-loader"

# Often enough for windows of a quarter of a second, and rarely enough to cost nothing.
_SEND_EVERY = 0.08
_SAMPLE_EVERY = 0.004
_MAX_FILES_SENT = 6
# Where s3fs, gcsfs and their like make the requests that a fetch waits for.
_FSSPEC_THREAD = "fsspecIO"
_NOT_DATA = ("/proc/", "/sys/", "/dev/")

_PORTABLE = sys.platform != "linux" or os.environ.get("STALLCHECK_SAMPLER") == "portable"

_os_open = os.open


class _Cpu:
    """CPU time so far: of this thread, of those that pass batches on, and of all others and of child processes."""

    def __init__(self) -> None:
        times = os.times()
        self.own, self.sending = time.thread_time(), sending.cpu()
        self.helpers = time.process_time() + times.children_user + times.children_system - self.own - self.sending


def _cores() -> list[int]:
    """Those that this thread may run on. Empty where the system does not say."""
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []


def run_queue_of(thread: str = "thread-self") -> float | None:
    """Seconds that a thread, named by its folder in /proc, has waited for a core."""
    if _PORTABLE:
        return None
    try:
        descriptor = _os_open(f"/proc/{thread}/schedstat", os.O_RDONLY)
        try:
            return core_wait.read(descriptor)
        finally:
            os.close(descriptor)
    except (OSError, IndexError):
        return None


class Meter:
    def __init__(self) -> None:
        self.worker: int | None = None
        self.uses_network = False
        # Where batches are made outside any fetch: in the loop itself, or in other threads.
        self.counts_all_reads = False
        self._thread_id: int | None = None
        self._totals: dict[Amount, float] = collections.defaultdict(float)
        self._files: list[str] = []
        self._files_opened = 0
        self._sent_at = 0.0
        self._cpu_at_last_fetch: _Cpu | None = None
        self._inspection: messages.Inspection | None = None
        self._schedstat: tuple[int, int | None] = (0, None)
        self._sampler: Sampler | None = None

    def become_worker(self, number: int) -> None:
        self.worker = number
        sending.watch()

    def measure(self, fetch: Around, *arguments: object) -> Any:
        if self._follow_profile_flag() and self._claim_inspection():
            return self._inspect(fetch, *arguments)
        totals, sampler = self._totals, self._sampler
        queued, before, began = self._run_queue(), _Cpu(), time.perf_counter()
        drawn, drawn_cpu = dispatch.drawn.seconds, dispatch.drawn.cpu
        self._thread_id = threading.get_ident()
        if sampler:
            sampler.active = True
        try:
            batch = fetch(*arguments)
        finally:
            self._thread_id = None
            if sampler:
                sampler.active = False
        ended, after = time.perf_counter(), _Cpu()
        if self.worker is not None:
            spans.note_fetch(ended - began, self.worker)
        # All that a worker does between fetches is the loader's too.
        since = self._cpu_at_last_fetch if self.worker is not None and self._cpu_at_last_fetch else before
        totals["batches"] += 1
        totals["seconds"] += ended - began - (dispatch.drawn.seconds - drawn)
        totals["cpu"] += after.own - before.own - (dispatch.drawn.cpu - drawn_cpu)
        totals["helper_cpu"] += after.helpers - since.helpers
        totals["handover_cpu"] += before.own - since.own + after.sending - since.sending
        if queued is not None:
            totals["run_queue"] += (self._run_queue() or queued) - queued
        if ended - self._sent_at > _SEND_EVERY:
            self.flush()
            after.own = time.thread_time()
        self._cpu_at_last_fetch = after
        return batch

    def _follow_profile_flag(self) -> bool:
        """True when the profile begins."""
        wanted = link.flag_is_set(PROFILE_FLAG)
        if wanted and not self._sampler:
            self._sampler = Sampler(_SAMPLE_EVERY, root=Meter.measure.__code__)
            return True
        if not wanted:
            self.stop_sampling()
        return False

    def stop_sampling(self) -> None:
        if self._sampler:
            self._sampler.stop()
            self._sampler = None

    def _claim_inspection(self) -> bool:
        """One fetch for each rank: a worker that starts later would slow a window that counts."""
        flag = f"inspected-by-{os.getpid()}" if self.worker is None else f"inspected-under-{os.getppid()}"
        if link.flag_is_set(flag):
            return False
        link.set_flag(flag)
        return True

    def _inspect(self, fetch: Around, *arguments: object) -> Any:
        inspector = Inspector()
        self._thread_id = threading.get_ident()
        try:
            batch = inspector.run(fetch, *arguments)
        finally:
            self._thread_id = self._cpu_at_last_fetch = None
        # A batch may hold objects that raise at a mere look.
        with contextlib.suppress(Exception):
            self._inspection = inspector.findings(batch, in_worker=self.worker is not None)
            link.send("profile", inspection=self._inspection)
        return batch

    def add(self, batches: int, seconds: float = 0.0, cpu: float = 0.0) -> None:
        """For batches that were not made inside a fetch."""
        self._totals["batches"] += batches
        self._totals["seconds"] += seconds
        self._totals["cpu"] += cpu

    def measuring(self) -> bool:
        return self._thread_id is not None

    def send(self, worker: int | None, totals: Mapping[Amount, float], cores: list[int]) -> None:
        """With the files that were read since the last call."""
        files, opened = self._files, self._files_opened
        self._files, self._files_opened = [], 0
        work = cast("messages.LoaderWork", dict(totals))
        work.update({"worker": worker, "cores": cores, "uses_network": self.uses_network})
        work.update({"files": list(map(os.path.abspath, files)), "files_opened": opened})
        link.send("work", **work)

    def flush(self) -> None:
        if not self._totals.get("batches"):
            return

        # The sending threads' time is known only after a delay, and has passed for the helpers' until then.
        owed = min(self._totals["helper_cpu"], 0.0)
        self._totals["helper_cpu"] -= owed
        self.send(self.worker, self._totals, _cores())
        self._totals.clear()
        self._totals["helper_cpu"] = owed
        self._sent_at = time.perf_counter()
        if self._sampler:
            # The inspection goes a second time, since what arrives between two windows is dropped.
            link.send("profile", loader_stacks=self._sampler.take(), inspection=self._inspection)
            self._inspection = None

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
            return None if descriptor is None else core_wait.read(descriptor)
        except OSError:
            return None

    def note_read(self, path: str) -> None:
        is_loading = self._thread_id is not None or self.counts_all_reads
        if is_loading and not path.endswith((".py", ".pyc")) and not path.startswith(_NOT_DATA):
            self._files_opened += 1
            if len(self._files) < _MAX_FILES_SENT:
                self._files.append(path)

    def note_sleep(self, seconds: float) -> None:
        if self._thread_id == threading.get_ident():
            self._totals["slept"] += seconds

    def note_connect(self) -> None:
        self.uses_network |= self._thread_id is not None

    def note_request(self) -> None:
        """On a connection that may be older than the measuring. Trackers send from threads of their own."""
        if self._thread_id is not None and not self.uses_network:
            thread = threading.current_thread()
            self.uses_network = thread.ident == self._thread_id or thread.name == _FSSPEC_THREAD


class _TimedSleep:
    """Tells a sleeping loader from one that waits for files. An object, so that it never binds as a method."""

    __name__ = __qualname__ = "sleep"
    __module__ = "time"

    def __init__(self) -> None:
        self._sleep = time.sleep

    def __call__(self, seconds: float, /) -> None:
        self._sleep(seconds)
        process.meter.note_sleep(seconds)

    def __reduce__(self) -> str:
        return "sleep"


def _watch_connections(socket: ModuleType) -> None:
    for name, listener in (("connect", _connect), ("send", _send), ("sendall", _send)):
        hooks.around(socket.socket, name, listener)


def _connect(real: Around, socket: object, address: object) -> None:
    if isinstance(address, tuple):
        process.meter.note_connect()
    real(socket, address)


def _send(real: Around, socket: Any, /, *arguments: object, **keywords: object) -> object:
    if process.meter.measuring() and getattr(socket.family, "name", "").startswith("AF_INET"):
        process.meter.note_request()
    return real(socket, *arguments, **keywords)


def install() -> None:
    guard.on_read = lambda path: process.meter.note_read(path)
    imports.after_import("socket", _watch_connections)
    imports.after_import("ssl", lambda ssl: hooks.around(ssl.SSLSocket, "send", _send))
    passing_functions.update((_connect.__code__, _send.__code__))

    # With procfs the supervisor sees what a thread is blocked on, so sleeping needs no wrapper.
    if _PORTABLE:
        passing_functions.add(_TimedSleep.__call__.__code__)
        time.sleep = _TimedSleep()  # type: ignore[assignment]
