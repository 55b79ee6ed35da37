"""Usage: guard.py BINARY

What the write guard adds to a file operation, in a run that has already diverted a file and renamed a folder.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROUNDS = 5
CALLS = 1000
FILES = [f"data/class{index % 10}/{index}.jpg" for index in range(CALLS)]
TARGET_MICROSECONDS = 20


def read(path: str) -> None:
    with open(path, "rb") as file:
        file.read()


def append(path: str) -> None:
    with open("logs/samples.log", "a") as file:
        file.write(f"{path}\n")


def time_operations() -> None:
    Path("logs/config.json").write_text("{}")
    (cache := Path("cache")).mkdir()
    (cache / "sample").touch()
    os.rename("runs", "earlier-runs")
    operations: dict[str, Callable[[str], object]] = {
        "Open and read a file": read,
        "Open a log and append a line": append,
        "Read back a file that the script wrote": lambda _: read("logs/config.json"),
        "`os.stat`": os.stat,
        "`exists` of a file that the script wrote": lambda _: os.path.exists("logs/config.json"),
        "`mkdir` of a folder that it made, with `exist_ok`": lambda _: cache.mkdir(exist_ok=True),
    }

    def microseconds(operation: Callable[[str], object]) -> float:
        began = time.perf_counter()
        for path in FILES:
            operation(path)
        return 1e6 * (time.perf_counter() - began) / CALLS

    # Noise only ever adds, so the quickest round is the truest.
    print("timed", json.dumps({name: min(microseconds(call) for _ in range(9)) for name, call in operations.items()}))


def measure(launcher: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        for name in [*FILES, "logs/samples.log", "runs/best.pt"]:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(bytes(4096))
        command = [*launcher, sys.executable, str(Path(__file__).resolve()), "--time"]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    line = next(line for line in done.stdout.splitlines() if line.startswith("timed "))
    return dict(json.loads(line.removeprefix("timed ")))


def main(binary: str) -> bool:
    import harness

    guard = [str(Path(binary).resolve()), "run", "--show-output", "--"]
    rounds = [(measure([]), measure(guard)) for _ in range(ROUNDS)]
    harness.header("Operation", "Bare", "Guarded", "Added")
    added = []
    for name in rounds[0][0]:
        bare, guarded = (min(pair[side][name] for pair in rounds) for side in (0, 1))
        added.append(guarded - bare)
        harness.row(name, *(f"{value:.1f} µs" for value in (bare, guarded, guarded - bare)))
    return max(added) < TARGET_MICROSECONDS


if __name__ == "__main__":
    if sys.argv[1:] == ["--time"]:
        time_operations()
    elif len(sys.argv) != 2:
        sys.exit(__doc__)
    else:
        sys.exit(None if main(sys.argv[1]) else "A target was missed.")
