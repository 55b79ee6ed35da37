"""Usage: gains.py BINARY [WORKLOAD...]

Sets the gain that a report gives its first fix beside the true gain from applying it. Needs root, for a slow disk.
"""

from __future__ import annotations

import re
import sys

import harness

# The planted cause, whether --tune can measure its gain, and steps that span whole epochs.
WORKLOADS = {
    "no-workers": ("too_few_workers", True, 60),
    "one-worker": ("too_few_workers", True, 60),
    "worker-restart": ("worker_startup", True, 60),
    "slow-transform": ("slow_preprocessing", False, 80),
    "large-photos": ("oversized_images", False, 80),
    "slow-disk": ("slow_storage", False, 60),
    "logging": ("host_overhead", False, 100),
    "validation": ("epoch_end_work", False, 100),
}


def main(binary: str, *names: str) -> bool:
    harness.header("Workload", "First cause", "Kind", "Reported", "True", "Error")
    all_met = True
    for name in names or WORKLOADS:
        planted, tunable, steps = WORKLOADS[name]
        before = harness.bare([name], steps)
        for flags in [[], ["--tune"]][: 1 + tunable]:
            cause = harness.stallcheck(binary, [name], *flags).report["verdict"]["causes"][0]
            workers = re.search(r"num_workers=(\d+)", cause["fix"])
            true = before / harness.bare([name, "--fixed", *(["--workers", workers[1]] if workers else [])], steps)
            error, kind = cause["speedup"] / true - 1, "measured" if cause["measured"] else "predicted"
            harness.row(name, f"`{cause['id']}`", kind, f"{cause['speedup']:.2f}x", f"{true:.2f}x", f"{error:+.0%}")
            all_met &= cause["id"] == planted and abs(error) <= (0.1 if cause["measured"] else 0.2)
    return all_met


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with harness.planted_data():
        sys.exit(None if main(*sys.argv[1:]) else "A target was missed.")
