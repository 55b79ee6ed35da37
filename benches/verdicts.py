"""Usage: verdicts.py BINARY [RUNS [WORKLOAD...]]

Runs each planted workload RUNS (10) times under stallcheck and under TraceML, in turn. Needs root, for a slow disk.
"""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import harness

PEER_STEPS = 100
# The workload, its bottleneck, and its first cause. A healthy run must get none.
CASES = {
    "healthy": ("healthy", "compute", None),
    "stall-5": ("stall-5", "compute", None),
    "stall-25": ("stall-25", "data_loading", "too_few_workers"),
    "no-workers": ("no-workers", "data_loading", "too_few_workers"),
    "slow-transform": ("slow-transform", "data_loading", "slow_preprocessing"),
    "slow-disk": ("slow-disk", "disk_io", "slow_storage"),
    "noisy-neighbour": ("healthy", "compute", None),
}
# TraceML has one verdict for both kinds of data stall, and it counts as right for either.
PEER_VERDICTS = {"INPUT_BOUND": {"data_loading", "disk_io"}, "COMPUTE_BOUND": {"compute"}}
BURSTS = """
import random, time
while True:
    until = time.time() + random.uniform(0.2, 1.5)
    while time.time() < until:
        pass
    time.sleep(random.uniform(0.2, 1.5))
"""


@dataclass
class Result:
    verdict: str
    names_cause: bool
    seconds: float
    since_first_batch: float
    step_seconds: float


@contextlib.contextmanager
def neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", BURSTS]) as process:
        try:
            yield
        finally:
            process.kill()


def ours(binary: str, workload: str, bottleneck: str, cause: str | None) -> Result:
    run = harness.stallcheck(binary, [workload])
    found, first = run.report["verdict"]["bottleneck"], [each["id"] for each in run.report["verdict"]["causes"][:1]]
    verdict = "right" if found == bottleneck else "inconclusive" if found == "inconclusive" else "wrong"
    names_cause = first == ([cause] if cause else [])
    if verdict != "right" or not names_cause:
        print(run.output, file=sys.stderr)
    step = run.report["stages"]["full_step"]["seconds_per_batch"]
    return Result(verdict, names_cause, run.seconds, run.since_first_batch, step)


def peer(workload: str, bottleneck: str, cause: str | None) -> Result:
    run = harness.traceml([workload], PEER_STEPS)
    found = PEER_VERDICTS.get(run.report["primary_diagnosis"]["kind"], set())
    verdict = "right" if bottleneck in found else "wrong" if found else "inconclusive"
    # Its advice is one sentence for every data stall, so it names a cause only by rightly finding none.
    names_cause = verdict == "right" and cause is None
    return Result(verdict, names_cause, run.seconds, run.since_first_batch, run.number_after("seconds a step"))


def summarise(name: str, tool: str, results: list[Result]) -> None:
    counts = [sum(result.verdict == kind for result in results) for kind in ("right", "inconclusive", "wrong")]
    times = zip(*((result.seconds, result.since_first_batch) for result in results))
    medians = [f"{statistics.median(values):.1f} s" for values in times]
    harness.row(name, tool, *counts, sum(result.names_cause for result in results), *medians)


def main(binary: str, runs: str = "10", *names: str) -> bool:
    harness.header(
        "Workload", "Tool", "Right", "Inconclusive", "Wrong", "Right cause", "From launch", "From first batch"
    )
    verdicts, added = [], []
    for name in names or CASES:
        rounds = []
        with neighbour() if name == "noisy-neighbour" else contextlib.nullcontext():
            for _ in range(int(runs)):
                rounds.append((ours(binary, *CASES[name]), peer(*CASES[name])))
                if name == "healthy":
                    bare = harness.bare([name], PEER_STEPS)
                    added.append([result.step_seconds / bare - 1 for result in rounds[-1]])
        for tool, results in zip(("stallcheck", "TraceML"), zip(*rounds)):
            summarise(name, tool, list(results))
        verdicts += [result.verdict for result, _ in rounds]
    for tool, shares in zip(("stallcheck", "TraceML"), zip(*added)):
        print(f"{tool} adds {statistics.median(shares):.1%} to the healthy step.")
    return "wrong" not in verdicts and verdicts.count("right") >= 0.98 * len(verdicts)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with harness.planted_data():
        sys.exit(None if main(*sys.argv[1:]) else "A target was missed.")
