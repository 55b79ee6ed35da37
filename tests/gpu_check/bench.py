"""Runs a plant bare, or under stallcheck, within the time that is left."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corpus.tidying import ROOT

from .machine import Machine

WORKLOAD = "tests/workloads/real_device.py"
BUDGET = ("--budget", "40s")
# Seconds, for one command. With its ending, a part then stays under 8 minutes.
COMMAND_LIMIT, PART_LIMIT, ENDING = 240, 450, 10
# Seconds that NVML takes to forget the job before.
SETTLING = 1.5


class NotRun(Exception):
    """With the reason, which is no fault of stallcheck's."""


class Broke(Exception):
    """A command failed."""


@dataclass(frozen=True)
class Plant:
    """A class of tests/workloads/planted, and its arguments."""

    words: tuple[str, ...]
    ranks: int = 1

    def plus(self, *words: str) -> Plant:
        return Plant((*self.words, *words), self.ranks)


@dataclass(frozen=True)
class Run:
    command: list[str]
    status: int
    output: str
    report: Any
    recording: Any
    trace: Any

    def complete(self) -> Run:
        if self.status or not self.report:
            raise Broke(f"stallcheck exited with {self.status}: {last_line(self.output)}")
        return self

    def cause(self, name: str | None) -> Any:
        return next((cause for cause in self.report["verdict"]["causes"] if cause["id"] == name), None)


class Bench:
    def __init__(self, binary: Path, scratch: Path) -> None:
        self.binary, self.scratch = binary, scratch
        #: What each command has printed since this was last cleared.
        self.log: list[str] = []
        self._runs: dict[tuple[Plant | None, tuple[str, ...]], Run] = {}
        self._bare: dict[Plant, dict[str, float]] = {}
        self._has_neighbour = False
        self.begin_part()
        self.machine = Machine(**self._figures([sys.executable, WORKLOAD, "survey"]))

    def begin_part(self, spent: float = 0) -> None:
        self._deadline = time.monotonic() + PART_LIMIT - spent

    def bare(self, plant: Plant) -> dict[str, float]:
        """The script's own figures, with no stallcheck."""
        if self._has_neighbour:
            return self._figures(self._command(plant.plus("--time")))
        if plant not in self._bare:
            self._bare[plant] = self._figures(self._command(plant.plus("--time")))
        return self._bare[plant]

    def stallcheck(self, plant: Plant | None, *flags: str) -> Run:
        """Cases that ask for the same run share it."""
        if self._has_neighbour:
            return self._run(plant, flags)
        if (plant, flags) not in self._runs:
            self._runs[plant, flags] = self._run(plant, flags)
        self.log.append(self._runs[plant, flags].output)
        return self._runs[plant, flags]

    def verify(self, before: Plant, after: Plant) -> Any:
        """The report's field of that name."""
        report = self.scratch / "report"
        report.unlink(missing_ok=True)
        time.sleep(SETTLING if self.machine.gpus else 0)
        original = (subprocess.list2cmdline if os.name == "nt" else shlex.join)(self._command(before))
        words = [str(self.binary), "verify", "--json", str(report), "--before", original, "--", *self._command(after)]
        status, *output = self._call(words)
        self.log += output
        if not report.exists():
            raise Broke(f"stallcheck exited with {status}: {last_line(''.join(output))}")
        return json.loads(report.read_bytes())["verify"]

    @contextlib.contextmanager
    def beside_another_job(self) -> Iterator[None]:
        """It keeps the first GPU busy."""
        ready = self.scratch / "neighbour"
        with ready.open("w") as output:
            job = subprocess.Popen(self._command(Plant(("Neighbour",))), cwd=ROOT, stdout=output, stderr=output)
        try:
            until = min(self._deadline, time.monotonic() + 60)
            while "training" not in ready.read_text().splitlines():
                if job.poll() is not None or time.monotonic() > until:
                    raise NotRun(f"the other job did not start: {last_line(ready.read_text())}")
                time.sleep(0.2)
            self._has_neighbour = True
            yield
            if job.poll() is not None:
                raise NotRun(f"the other job ended: {last_line(ready.read_text())}")
        finally:
            self._has_neighbour = False
            job.kill()
            job.wait()

    def _run(self, plant: Plant | None, flags: tuple[str, ...]) -> Run:
        report, recording, trace = files = [self.scratch / name for name in ("report", "recording", "trace")]
        for file in files:
            file.unlink(missing_ok=True)
        words = ["run", *(() if "--budget" in flags else BUDGET)]
        for flag in flags:
            words += [flag, str(trace)] if flag == "--trace" else [flag]
        words += ["--", *self._command(plant)] if plant else []
        time.sleep(SETTLING if self.machine.gpus else 0)
        status, *output = self._call([str(self.binary), "run", "--json", str(report), *words[1:]], str(recording))
        saved = [json.loads(file.read_bytes()) if file.exists() else None for file in files]
        self.log += output if self._has_neighbour else []
        shown = ["python" if word == sys.executable else word for word in words]
        return Run(["stallcheck", *shown], status, "".join(output), *saved)

    def _command(self, plant: Plant) -> list[str]:
        launcher = []
        if plant.ranks > 1:
            with socket.create_server(("127.0.0.1", 0)) as server:
                address = ["--master_addr=127.0.0.1", f"--master_port={server.getsockname()[1]}"]
            launcher = ["-m", "torch.distributed.run", f"--nproc_per_node={plant.ranks}", *address]
        return [sys.executable, *launcher, WORKLOAD, *plant.words, "--rows", str(self.machine.rows)]

    def _figures(self, command: list[str]) -> Any:
        status, printed, errors = self._call(command)
        self.log.append(f"$ python {' '.join(command[1:])}\n{printed}{errors}")
        if status:
            raise Broke(f"the bare script exited with {status}: {last_line(errors)}")
        return json.loads([line for line in printed.splitlines() if line.startswith("{")][-1])

    def _call(self, command: Sequence[str], recording: str = "") -> tuple[int, str, str]:
        left = min(self._deadline - time.monotonic(), COMMAND_LIMIT)
        if left <= 0:
            raise NotRun("its part ran out of time; try it alone with --case")
        environment = {**os.environ, "STALLCHECK_RECORDING": recording} if recording else None
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, encoding="utf-8", errors="replace", **pipes)
        try:
            printed, errors = process.communicate(timeout=left)
        except subprocess.TimeoutExpired:
            if left < COMMAND_LIMIT:
                raise NotRun("its part ran out of time; try it alone with --case") from None
            raise Broke(f"no end within {COMMAND_LIMIT} s") from None
        finally:
            end(process)
        return process.returncode, printed, errors


def end(process: subprocess.Popen[str]) -> None:
    """Gently at first, so that a launcher takes its ranks with it."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(ENDING)
    process.kill()


def last_line(output: str) -> str:
    return (output.strip().splitlines() or [""])[-1]
