#!/usr/bin/env python3
"""Records one run of a workload for the corpus, and measures the true gain of its fix on the bare script.

    tests/corpus/record.py BINARY NAME --bottleneck data_loading --cause too_few_workers --fix="--workers 2" no-workers

Run it on a quiet machine. The findings that you name are what is true of the workload, whatever stallcheck says of it.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import socket
import sys
import sysconfig
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "benches"))

import harness  # noqa: E402

RUNS = Path(__file__).parent / "runs"
# Of each time and counter, which is far finer than their noise.
DIGITS = 5


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("name")
    parser.add_argument("--bottleneck", required=True)
    parser.add_argument("--cause", help="the first one; without this there must be none")
    parser.add_argument("--function", help="that the first cause must name")
    parser.add_argument("--never", action="append", default=[], metavar="CAUSE", help="one that would be wrong")
    parser.add_argument("--fix", default="--fixed", help="the workload's arguments that apply the first cause's fix")
    parser.add_argument("--steps", type=int, default=60, help="of each bare run, in whole epochs")
    parser.add_argument("--flags", default="", help="for stallcheck run, such as --flags=--tune")
    parser.add_argument("--script", type=Path, default=harness.PLANTED, help="with --steps like planted.py")
    parser.add_argument("--files", action="store_true", help="the workload reads planted.py's photos or arrays")
    parser.add_argument("workload", nargs="+", help="the script's arguments; put -- before any that start with a dash")
    return parser.parse_args()


def stand_ins(data: Path) -> list[tuple[str, str]]:
    """Patterns for this machine's paths and names, and what takes their place."""
    folders = {
        sysconfig.get_path("platlib"): "/python/site-packages",
        sysconfig.get_path("stdlib"): "/python",
        data: "/data",
        ROOT: "/project",
    }
    spellings = [(str(path), new) for old, new in folders.items() for path in (Path(old), Path(old).resolve())]
    return [
        *((re.escape(old), new) for old, new in spellings),
        (r"^/tmp/tmp\.\w+/data", "/data"),
        (r"^/tmp/stallcheck-\w+", "/private"),
        (rf"\b{re.escape(socket.gethostname())}\b", "host"),
    ]


def tidy(value: Any, patterns: list[tuple[str, str]]) -> Any:
    """Without this machine's names, needless digits, or fields that are null."""
    if isinstance(value, dict):
        return {key: tidy(item, patterns) for key, item in value.items() if item is not None or key == "Ok"}
    if isinstance(value, list):
        return [tidy(item, patterns) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{DIGITS}g}")
    if isinstance(value, str):
        for pattern, stand_in in patterns:
            value = re.sub(pattern, stand_in, value)
    return value


def main() -> None:
    options = parse()
    harness.PLANTED = str(options.script.resolve())
    flags, script = shlex.split(options.flags), options.script.resolve().relative_to(ROOT).as_posix()
    expected = {"bottleneck": options.bottleneck, "first_cause": options.cause, "function": options.function}
    with harness.planted_data(**({} if options.files else {"photos": 0, "arrays": 0})) as data:
        os.environ["STALLCHECK_RECORDING"] = str(data / "recording.json")
        verdict = harness.stallcheck(options.binary, options.workload, *flags).report["verdict"]
        recording = tidy(json.loads((data / "recording.json").read_text()), stand_ins(data))
        if options.cause:
            fixed = [*options.workload, *shlex.split(options.fix)]
            gain = harness.bare(options.workload, options.steps) / harness.bare(fixed, options.steps)
            expected["fix"] = {"arguments": options.fix, "true_gain": round(gain, 2)}
    recording["command"] = ["stallcheck", "run", *flags, "--", "python", script, *options.workload]
    for number, neighbour in enumerate(recording["neighbours"]):
        neighbour.update(name="other", pid=number + 1)
    (RUNS / f"{options.name}.recording.json").write_text(json.dumps(recording, separators=(",", ":")) + "\n")
    expected = tidy({**expected, "never": options.never}, [])
    (RUNS / f"{options.name}.expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    print("Expected:", expected)
    print("Reported:", verdict["bottleneck"], [(cause["id"], cause["speedup"]) for cause in verdict["causes"]])


if __name__ == "__main__":
    main()
