"""Holds stallcheck's step time and its first gain against real projects. `scripts/projects` runs it."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import data
from catalogue import PROJECTS, SCRIPTS, Project

STEP_TOLERANCE, GAIN_TOLERANCE = 0.15, 0.25
#: Where a change by hand gains this much, `fix` is to get this share of it.
LARGE_GAIN, SHARE_OF_GAIN = 1.5, 0.8
#: A bare run is timed for at least this long, from its second mark: what lies before holds the warm-up.
SECONDS = 8
#: A shared machine's speed can double between two launches, so one round cannot tell drift from bias.
FEWEST_ROUNDS, MOST_ROUNDS = 4, 7
#: Of a tolerance: the standard error at which no more rounds are run.
SHARP = 0.4
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "disabled",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}


def environment(project: Project, folder: Path) -> dict[str, str]:
    settings = {"YOLO_CONFIG_DIR": str(folder / "settings"), "KERAS_HOME": str(folder / "settings/keras")}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {**os.environ, **OFFLINE, **settings, **project.environment, "PATH": path, "PYTHONUNBUFFERED": "1"}


def own_step(project: Project, words: list[str], folder: Path) -> float:
    """Seconds a step with no stallcheck, by when the project prints its own progress. Evaluation is part of it."""
    marks: list[float] = []
    output = []
    with subprocess.Popen(
        words,
        cwd=folder,
        env=environment(project, folder),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            for line in process.stdout:
                output.append(line)
                if re.search(project.mark, line):
                    marks.append(time.perf_counter())
                    if len(marks) > 2 and marks[-1] - marks[1] >= SECONDS:
                        return (marks[-1] - marks[1]) / (len(marks) - 2) / project.steps
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    raise RuntimeError(f"{' '.join(words)} ended early:\n{''.join(output[-30:])}")


def report(binary: Path, name: str, folder: Path, *command: str) -> Any:
    project, path = PROJECTS[name], folder / f"{name}.json"
    path.unlink(missing_ok=True)
    words = [binary, *command, "--json", path, "--", *project.words()]
    done = subprocess.run(words, cwd=folder, env=environment(project, folder), capture_output=True, text=True)
    (folder / f"{name}.{command[0]}.txt").write_text(done.stderr + done.stdout)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(path.read_text())


@dataclasses.dataclass
class Round:
    """Steps are in seconds. `advised` is the bare step with the first advice applied, where it can be."""

    ours: float
    own: float
    advice: str | None
    claimed: float | None
    advised: float | None


def one_round(binary: Path, name: str, folder: Path) -> Round:
    project, found = PROJECTS[name], report(binary, name, folder, "run")
    first = next((cause for cause in found["verdict"]["causes"] if cause["fix"] and cause["speedup"]), None)
    changed = first and project.following(first["fix"], folder)
    # The project's own run lies between the two that it is held against.
    return Round(
        ours=found["stages"]["full_step"]["seconds_per_batch"],
        own=own_step(project, project.words(), folder),
        advice=first and first["id"],
        claimed=first and first["speedup"],
        advised=own_step(project, changed, folder) if changed else None,
    )


def compared(pairs: list[tuple[float, float]]) -> tuple[float, float, float]:
    """The geometric mean of each side, and the relative standard error of their ratio."""
    logs = [math.log(ours / theirs) for ours, theirs in pairs]
    doubt = statistics.stdev(logs) / math.sqrt(len(logs)) if len(logs) > 1 else math.inf
    ours, theirs = zip(*pairs)
    return statistics.geometric_mean(ours), statistics.geometric_mean(theirs), doubt


def measure(binary: Path, name: str, folder: Path) -> bool:
    """Prints the project's row, and returns whether both targets are met."""
    rounds: list[Round] = []
    while len(rounds) < MOST_ROUNDS:
        rounds.append(one_round(binary, name, folder))
        print(f"{name}: {rounds[-1]}", file=sys.stderr)
        ours, own, doubt = compared([(each.ours, each.own) for each in rounds])
        advice = statistics.mode(each.advice for each in rounds)
        gains = [(each.claimed, each.own / each.advised) for each in rounds if each.advice == advice and each.advised]
        claimed, true, gain_doubt = compared(gains) if gains else (None, None, 0.0)
        # Only the spread ends the rounds, never whether a target is met.
        if len(rounds) >= FEWEST_ROUNDS and max(doubt / STEP_TOLERANCE, gain_doubt / GAIN_TOLERANCE) <= SHARP:
            break
    cells = [name, str(len(rounds)), f"{1000 * ours:.0f} ms", f"{1000 * own:.0f} ms", f"{ours / own - 1:+.0%}"]
    is_met = abs(ours / own - 1) <= STEP_TOLERANCE
    if gains:
        said = f"`{advice}`" + ("" if len(gains) == len(rounds) else f", in {len(gains)}")
        cells += [said, f"{claimed:.2f}x", f"{true:.2f}x", f"{claimed / true - 1:+.0%}"]
        is_met &= abs(claimed / true - 1) <= GAIN_TOLERANCE
    elif advice:
        cells += [f"`{advice}`", "", "cannot be applied", ""]
        is_met = False
    else:
        cells += ["none", "", "", ""]
    print("| " + " | ".join(cells) + " |", flush=True)
    return is_met


def measure_fix(binary: Path, name: str, folder: Path) -> bool:
    """The same for `stallcheck fix`, whose result is run bare beside a change by hand."""
    project, began = PROJECTS[name], time.monotonic()
    fix = report(binary, name, folder, "fix", "--apply", "--approximate")["fix"]
    seconds, claimed = time.monotonic() - began, fix["measured_speedup"]
    changed = dataclasses.replace(project, environment={**project.environment, **fix["environment"]})
    after = own_step(changed, fix["command"], folder) if fix["changes"] else None
    shutil.copytree(SCRIPTS, folder / SCRIPTS.name, dirs_exist_ok=True)
    before = own_step(project, project.words(), folder) if after or project.by_hand else 1.0
    true, by_hand = before / (after or before), 1.0
    if project.by_hand:
        more, side = project.by_hand
        by_hand = before / own_step(
            project, project.words(data.resized(folder, side) if side else "photos", more), folder
        )
    for made in (each for each in (fix["cache"], fix["copy"]) if each and each["folder"]):
        shutil.rmtree(folder / made["folder"])
    changes = ", ".join(f"`{change['setting']['id']}`" for change in fix["changes"]) or "none"
    print(f"| {name} | {changes} | {by_hand:.1f}x | {true:.1f}x | {claimed:.1f}x | {seconds:.0f} s |", flush=True)
    return abs(claimed / true - 1) <= GAIN_TOLERANCE and (by_hand < LARGE_GAIN or true >= SHARE_OF_GAIN * by_hand)


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(PROJECTS)}")
    parser.add_argument("--keep", type=Path, help="a folder in which the data and each project's report stay")
    parser.add_argument("--fix", action="store_true", help="run stallcheck fix, and not stallcheck run")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(PROJECTS):
        parser.error(f"no such project: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        if not (folder / "photos").exists():
            data.generate(folder)
            settings = environment(PROJECTS["ultralytics"], folder)
            # Its runs would otherwise go to the root of the repository that it is installed in.
            words = ["yolo", "settings", "sync=False", f"runs_dir={folder / 'runs'}"]
            subprocess.run(words, cwd=folder, env=settings, capture_output=True, check=True)
        columns = "Rounds | Our step | Its own | Error | First advice | Claimed | True | Error"
        columns = "Changes | By hand | `fix` | Claimed | Time" if options.fix else columns
        print(f"| Project | {columns} |\n" + "|---" * (2 + columns.count("|")) + "|")
        missed = []
        for name in options.names or PROJECTS:
            # A copy, since fix may patch it.
            shutil.copytree(SCRIPTS, folder / SCRIPTS.name, dirs_exist_ok=True)
            try:
                is_met = (measure_fix if options.fix else measure)(options.binary, name, folder)
            except RuntimeError as error:
                is_met = False
                print(f"{name} failed: {error}", file=sys.stderr)
            missed += [] if is_met else [name]
    return f"A target was missed: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main())
