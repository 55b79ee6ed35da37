"""Holds `stallcheck fix` against a fix made by hand, and against train-doctor. Every gain is that of a bare run."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT, header, row

SHARE_OF_GAIN, CLAIM_TOLERANCE = 0.9, 0.15
#: Between two bare runs of the same script.
NOISE = 1.05
STEPS = 105

START = """\
import sys, time
import torch
from torch.utils.data import DataLoader

torch.set_num_threads(1)
"""
LOOP = """
steps = int(sys.argv[2]) if sys.argv[1:] else 1_000_000
ends = []
while len(ends) < steps:
    for batch in loader:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        ends.append(time.perf_counter())
        if len(ends) == steps:
            break
print("seconds_per_step", (ends[-1] - ends[4]) / (steps - 5))
"""
SLEEPER = "model = rig.Sleeper(40)\noptimizer = torch.optim.SGD(model.parameters(), 1e-3)\n"
#: Each script's middle, and the edit that its owner would make.
WORKLOADS = {
    "no-workers": (
        f"{SLEEPER}loader = DataLoader(rig.Timed(cpu=3), batch_size=16, num_workers=0)\n",
        ("num_workers=0", "num_workers=2"),
    ),
    "worker-restart": (
        f"{SLEEPER}def start(_):\n    rig.burn(800)\n"
        "loader = DataLoader(rig.Timed(320, cpu=1), batch_size=16, num_workers=2, worker_init_fn=start)\n",
        ("init_fn=start", "init_fn=start, persistent_workers=True"),
    ),
    "two-faults": (
        "torch.autograd.set_detect_anomaly(True)\n"
        "layers = [layer for _ in range(40) for layer in (torch.nn.Linear(4, 4), torch.nn.Tanh())]\n"
        "model = torch.nn.Sequential(rig.Sleeper(30), *layers)\noptimizer = torch.optim.SGD(model.parameters(), 1e-3)\n"
        "loader = DataLoader(rig.Timed(cpu=3), batch_size=16, num_workers=0)\n",
        ("(True)", "(False)", "num_workers=0", "num_workers=2"),
    ),
    "linear-probe": (
        "from torch import nn\n"
        "blocks = [layer for _ in range(4) for layer in (nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())]\n"
        "body = nn.Sequential(nn.Unflatten(1, (3, 32, 32)), nn.Conv2d(3, 32, 3), *blocks, nn.AdaptiveAvgPool2d(1))\n"
        "model = nn.Sequential(body, nn.Flatten(), nn.Linear(32, 10))\n"
        "optimizer = torch.optim.SGD(model[2].parameters(), 1e-3)\n"
        "loader = DataLoader(torch.randn(2048, 3 * 32 * 32), batch_size=32)\n",
        ("optimizer =", "body.requires_grad_(False)\noptimizer ="),
    ),
    "wide-layers": (
        "model = torch.nn.Sequential(*(torch.nn.Linear(1500, 1500) for _ in range(4)))\n"
        "optimizer = torch.optim.AdamW(model.parameters(), 1e-5)\n"
        "loader = DataLoader(torch.randn(2048, 1500), batch_size=8)\n",
        ("1e-5", "1e-5, fused=True"),
    ),
    "healthy": (f"{SLEEPER}loader = DataLoader(rig.Timed(cpu=1), batch_size=16, num_workers=2)\n", ()),
}


def write_workloads(folder: Path) -> None:
    for name, (middle, edits) in WORKLOADS.items():
        middle = "import rig\n" * ("rig." in middle) + middle
        (folder / f"{name}.py").write_text(START + middle + LOOP)
        for old, new in zip(edits[::2], edits[1::2]):
            middle = middle.replace(old, new)
        (folder / f"{name}_by_hand.py").write_text(START + middle + LOOP)


def timed(words: list[object], folder: Path) -> float:
    began = time.monotonic()
    done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True)
    (folder / f"{Path(str(words[0])).name}.log").write_text(done.stderr + done.stdout)
    if done.returncode:
        raise RuntimeError(done.stderr + done.stdout)
    return time.monotonic() - began


def bare(command: list[str], folder: Path, environment: dict[str, str]) -> float:
    words, environment = [*command, "--steps", str(STEPS)], {**os.environ, **environment}
    output = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, check=True).stdout
    return float(re.findall(r"seconds_per_step ([\d.]+)", output)[-1])


def measure(name: str, scripts: Path, scratch: Path, options: argparse.Namespace) -> bool:
    """Prints the script's row, and returns whether every target is met."""
    command = [sys.executable, f"{name}.py"]
    ours, theirs = (shutil.copytree(scripts, scratch / name / tool) for tool in ("ours", "theirs"))
    seconds = timed([options.binary, "fix", "--apply", "--json", "fix.json", "--", *command], ours)
    fix = json.loads((ours / "fix.json").read_text())["fix"]
    runs = {
        "as written": (command, scripts, {}),
        "by hand": ([sys.executable, f"{name}_by_hand.py"], scripts, {}),
        "ours": (fix["command"], ours, fix["environment"]),
    }
    if options.doctor:
        their_seconds = timed([options.doctor, "fix", "--keep", "--", *command], theirs)
        runs["theirs"] = (command, theirs, {})
    # Runs of the same text are timed once, as one.
    keys = {
        side: ((folder / words[1]).read_text(), *words[2:], *more.items())
        for side, (words, folder, more) in runs.items()
    }
    distinct = {keys[side]: run for side, run in runs.items()}
    rounds = [{key: bare(*run) for key, run in distinct.items()} for _ in range(options.rounds * (len(distinct) > 1))]
    gain = {
        side: statistics.median([each[keys["as written"]] / each[key] for each in rounds] or [1])
        for side, key in keys.items()
    }
    claimed, made = fix["measured_speedup"], ", ".join(f"`{change['id']}`" for change in fix["changes"]) or "none"
    cells = [name, made, f"{gain['by hand']:.2f}x", f"{gain['ours']:.2f}x", f"{claimed:.2f}x", f"{seconds:.0f} s"]
    is_met = gain["ours"] >= SHARE_OF_GAIN * gain["by hand"] and abs(claimed / gain["ours"] - 1) <= CLAIM_TOLERANCE
    if options.doctor:
        cells += [f"{gain['theirs']:.2f}x", f"{their_seconds:.0f} s"]
        is_met &= NOISE * gain["ours"] >= gain["theirs"]
    row(*cells)
    return is_met


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("names", nargs="*", help="default: every script")
    parser.add_argument("--doctor", help="the train-doctor program")
    parser.add_argument("--scripts", type=Path, help="other pairs of NAME.py and NAME_by_hand.py, which take --steps")
    parser.add_argument("--rounds", type=int, default=3, help="of bare runs")
    parser.add_argument("--keep", type=Path, help="a new folder for each tool's output")
    options = parser.parse_intermixed_args()
    os.environ["PYTHONPATH"] = str(ROOT / "tests/workloads")
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as scratch:
        write_workloads(Path(own))
        scripts = options.scripts or Path(own)
        names = options.names or sorted(path.name.removesuffix("_by_hand.py") for path in scripts.glob("*_by_hand.py"))
        header(
            "Script", "Changes", "By hand", "`fix`", "Claimed", "Time", *["train-doctor", "Time"] * bool(options.doctor)
        )
        missed = [name for name in names if not measure(name, scripts, options.keep or Path(scratch), options)]
    return f"A target was missed: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main())
