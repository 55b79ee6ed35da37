"""Usage: gates.py BINARY [RUNS]

Holds RUNS (20) runs of each kind against one baseline at --max-regression 10%. The loader and the model are real work
on the CPU, as on a CI runner. $KEEP names a folder for the reports.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
from collections import Counter
from pathlib import Path

import harness

KINDS = {"unchanged": [], "loader 25% slower": ["--slower", "loader"], "model 25% slower": ["--slower", "model"]}


def main(binary: str, runs: int, folder: Path) -> bool:
    baseline = folder / "baseline.json"
    baseline.write_text(json.dumps(harness.stallcheck(binary, ["real"], "--precise").report))
    outcomes: dict[str, Counter[str]] = {kind: Counter() for kind in KINDS}
    seconds = []
    for number in range(runs):
        for kind, change in KINDS.items():
            run = harness.stallcheck(binary, ["real", *change], "--baseline", baseline, "--max-regression", "10%")
            (folder / f"{kind} {number}.json").write_text(json.dumps(run.report))
            outcomes[kind][run.report["gates"][0]["outcome"]] += 1
            seconds.append(run.seconds)
    harness.header("Runs", "Passed", "Failed", "Undecided")
    for kind, counts in outcomes.items():
        harness.row(kind, counts["passed"], counts["failed"], counts["undecided"])
    print(f"A run takes {statistics.median(seconds):.0f} s.")
    right = [counts["passed" if kind == "unchanged" else "failed"] for kind, counts in outcomes.items()]
    return min(right) >= 0.95 * runs


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    # As docs/ci.md advises: how often glibc returns memory to the system differs from one process to the next.
    os.environ.update(MALLOC_TRIM_THRESHOLD_="1000000000", MALLOC_MMAP_THRESHOLD_="32000000")
    with harness.planted_data() as data:
        met = main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 20, Path(os.environ.get("KEEP", data)).resolve())
        sys.exit(None if met else "A target was missed.")
