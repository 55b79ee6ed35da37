"""Runs planted.py bare, under stallcheck, or under TraceML."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
PLANTED = str(ROOT / "benches/planted.py")
SLOW_DISK_MB_PER_S = 20


@dataclass
class Outcome:
    status: int
    output: str
    seconds: float
    ended_at: float
    report: Any = None

    def number_after(self, words: str) -> float:
        found = re.search(rf"{words} ([\d.e-]+)", self.output)
        if not found:
            raise RuntimeError(f"no {words!r} in:\n{self.output}")
        return float(found[1])

    @property
    def since_first_batch(self) -> float:
        return self.ended_at - self.number_after("first batch at")


@contextlib.contextmanager
def planted_data(photos: int = 40, arrays: int = 100) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        for part in ("small", "large", "arrays"):
            (folder / part).mkdir()
        for index in range(photos):
            photo = Image.merge("RGB", [Image.effect_noise((480, 360), 30) for _ in "rgb"]).resize((2880, 2160))
            photo.save(folder / f"large/{index}.jpg", quality=90)
            photo.resize((171, 128)).save(folder / f"small/{index}.jpg", quality=90)
        for index in range(arrays):
            numpy.save(folder / f"arrays/{index}.npy", numpy.ones(125_000, "float32"))
        os.sync()
        os.environ.update(PLANTED_DATA=name, PYTHONPATH=str(ROOT / "tests/workloads"))
        yield folder


def execute(command: list[Any], script: list[Any]) -> Outcome:
    folder = os.environ["PLANTED_DATA"]
    if script[0] == "slow-disk" and "--fixed" not in script:
        # The clock starts once the disk is made.
        stamp = ["sh", "-c", 'echo launched at "$(date +%s.%N)"; exec "$@"', "sh"]
        command = [ROOT / "tests/tools/slow-disk", SLOW_DISK_MB_PER_S, f"{folder}/arrays", *stamp, *command]
    began = time.time()
    words = [str(word) for word in [*command, *script]]
    done = subprocess.run(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    outcome = Outcome(done.returncode, done.stdout, time.time() - began, time.time())
    if "launched at" in done.stdout:
        outcome.seconds = outcome.ended_at - outcome.number_after("launched at")
    return outcome


def bare(script: list[Any], steps: int) -> float:
    """Seconds a step."""
    return execute([sys.executable, PLANTED], [*script, "--steps", steps]).number_after("seconds a step")


def stallcheck(binary: str, script: list[Any], *flags: Any) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        command = [
            Path(binary).resolve(),
            "run",
            "--show-output",
            "--json",
            path,
            *flags,
            "--",
            sys.executable,
            PLANTED,
        ]
        outcome = execute(command, script)
        if not path.exists():
            raise RuntimeError(outcome.output)
        outcome.report = json.loads(path.read_text())
    return outcome


def traceml(script: list[Any], steps: int) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("traceml"), "run", "--logs-dir", folder, "--run-name", "run"]
        outcome = execute([*command, PLANTED, "--args"], [*script, "--traceml", "--steps", steps])
        path = Path(folder, "run/final_summary.json")
        if not path.exists():
            raise RuntimeError(outcome.output)
        outcome.report = json.loads(path.read_text())
    return outcome


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")
