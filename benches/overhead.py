"""Usage: overhead.py BINARY

What stallcheck costs: time added to a step, its own CPU and memory, and the wait for a verdict. Linux only.
"""

from __future__ import annotations

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness

ROUNDS = 5
SAMPLED_SECONDS = 20


def added_to_a_step(binary: str) -> float:
    script = ["healthy", "--step", 20]

    def probed() -> float:
        return float(harness.stallcheck(binary, script).report["stages"]["full_step"]["seconds_per_batch"])

    return statistics.median(probed() / harness.bare(script, 150) - 1 for _ in range(ROUNDS))


def supervisor_costs(binary: str) -> tuple[float, float]:
    """Cores during a soak, and peak bytes."""
    command = [binary, "run", "--soak", f"{SAMPLED_SECONDS + 4}s", "--", sys.executable, harness.PLANTED, "healthy"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "soak" in line)
        own = Path("/proc", str(process.pid))

        def cpu_seconds() -> float:
            return sum(map(int, (own / "stat").read_text().rsplit(")")[-1].split()[11:13])) / os.sysconf("SC_CLK_TCK")

        before = cpu_seconds()
        time.sleep(SAMPLED_SECONDS)
        cores, peak = (cpu_seconds() - before) / SAMPLED_SECONDS, 0.0
        while found := re.search(r"VmHWM:\s+(\d+)", (own / "status").read_text()):
            peak = int(found[1]) * 1024
            time.sleep(0.05)
        process.communicate()
    return cores, peak


def main(binary: str) -> bool:
    added, (cores, peak) = added_to_a_step(binary), supervisor_costs(binary)
    figures = [
        ("Time added to a 20 ms step", 100 * added, 1, "%"),
        ("The supervisor's CPU, of one core", 100 * cores, 1, "%"),
        ("The supervisor's peak memory", peak / 1e6, 50, " MB"),
    ]
    # The full step of each takes about 200 ms.
    for name, step in [("healthy", 200), ("no-workers", 90), ("one-worker", 67)]:
        seconds = statistics.median(harness.stallcheck(binary, [name, "--step", step]).since_first_batch for _ in "123")
        figures.append((f"First batch to verdict at 200 ms a step, {name}", seconds, 15, " s"))
    harness.header("Figure", "Measured", "Target")
    for name, value, target, unit in figures:
        harness.row(name, f"{value:.1f}{unit}", f"under {target}{unit}")
    return all(value < target for _, value, target, _ in figures)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with harness.planted_data():
        sys.exit(None if main(sys.argv[1]) else "A target was missed.")
