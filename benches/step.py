"""Usage: step.py BINARY [resnet18] [transformer]

Sets what `run --tune` says about a step beside three independent figures: the modules' shares by torch.profiler, the
published count of arithmetic, and the gains of the script edited by hand. Each must agree within 10%.
"""

from __future__ import annotations

import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness
from step_models import BATCH, LAYERS, TOKENS, WIDTH, WORDS

SCRIPT = harness.ROOT / "benches/step_models.py"
TOLERANCE = 0.1
# Of the step. A tenth of a smaller share is below what two runs of the profiler agree on.
SMALLEST_SHARE = 0.1
BUDGET = "60s"
STEPS = 12
# Shares and gains move from one launch to the next: a busy neighbour slows arithmetic more than memory, and glibc
# returns memory to the system more often in some processes.
ROUNDS = 5
# A gain varies by about 8% between launches, and so does the edited script's.
GAIN_ROUNDS = 9

# For one sample, forward. A training step is three times that.
FORWARD_FLOPS = {
    # torchvision's figure for its ResNet-18 weights, which is in multiply-adds.
    "resnet18": 2 * 1.814e9,
    # Kaplan et al., "Scaling Laws for Neural Language Models", table 1, with the output layer.
    "transformer": TOKENS * (2 * 12 * LAYERS * WIDTH**2 + 2 * LAYERS * TOKENS * WIDTH + 2 * WIDTH * WORDS),
}


def json_from(*command: object) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def script(*arguments: object) -> Any:
    return json_from(sys.executable, SCRIPT, *arguments)


def run(binary: str, name: str, *flags: str) -> Any:
    return json_from(Path(binary).resolve(), "run", *flags, "--json", "-", "--", sys.executable, SCRIPT, name)


def comparisons(binary: str, name: str) -> Iterator[tuple[str, float, float]]:
    """What is compared, stallcheck's figure, and the other."""
    rounds = [(run(binary, name)["model"], script(name, "--profile", STEPS)) for _ in range(ROUNDS)]
    for layer in rounds[0][1]:
        ours = [sum(row["share"] for row in model["modules"] if row["name"] == layer) for model, _ in rounds]
        theirs = [shares[layer] for _, shares in rounds]
        if statistics.median(theirs) >= SMALLEST_SHARE:
            print(f"{name}, {layer}:", *(f"{a:.1%} and {b:.1%}," for a, b in zip(ours, theirs)), file=sys.stderr)
            yield f"{layer}, % of the step", 100 * statistics.median(ours), 100 * statistics.median(theirs)
    flops = rounds[0][0]["arithmetic"]["flops_per_step"]
    yield "GFLOP a step", flops / 1e9, 3 * BATCH * FORWARD_FLOPS[name] / 1e9
    won: dict[str, list[tuple[float, float]]] = {}
    for _ in range(GAIN_ROUNDS):
        report = run(binary, name, "--tune", "--budget", BUDGET)
        for change, claimed, true in gains(name, report["step_trials"]):
            won.setdefault(change, []).append((claimed, true))
    if not won:
        yield "Gain: no trial won", math.nan, math.nan
    for change, pairs in won.items():
        print(f"{name}, {change}:", *(f"{a:.2f}x and {b:.2f}x," for a, b in pairs), file=sys.stderr)
        figure = f"Gain of `{change}`, which won {len(pairs)} of {GAIN_ROUNDS}"
        yield figure, statistics.median(a for a, _ in pairs), statistics.median(b for _, b in pairs)


def gains(name: str, trials: Any) -> Iterator[tuple[str, float, float]]:
    """Each change that won, its gain in the trial, and its gain in the edited script."""
    base: list[str] = []
    order = ["fused_optimizer", "channels_last", "autocast", "compile"]
    for trial in sorted(trials["trials"] + trials["lower_precision"], key=lambda trial: order.index(trial["id"])):
        # A trial that clearly loses is cut short, so its figure is rough.
        if not trial["wins"]:
            print(f"{name}, {trial['id']}: {trial['failure'] or 'did not win'}", file=sys.stderr)
        else:
            # Each in a process of its own, as a user runs them: two models on one heap change each other's page faults.
            before, after = (script(name, "--steps", STEPS, "--edits", *each) for each in (base, [*base, trial["id"]]))
            yield trial["id"], trial["step_speedup"], before / after
            base += [trial["id"]] * (trial in trials["trials"])


def main(binary: str, *names: str) -> bool:
    harness.header("Model", "Figure", "Reported", "Independent", "Error")
    all_met = True
    for name in names or FORWARD_FLOPS:
        for figure, ours, theirs in comparisons(binary, name):
            harness.row(name, figure, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs - 1:+.0%}")
            all_met &= abs(ours / theirs - 1) <= TOLERANCE
    return all_met


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(None if main(*sys.argv[1:]) else "A target was missed.")
