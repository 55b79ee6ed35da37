"""Holds stallcheck's step time and its first gain against real projects. `scripts/projects` runs it."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import data
from catalogue import PROJECTS, Project

STEP_TOLERANCE, GAIN_TOLERANCE = 0.15, 0.25
#: A bare run is timed for at least this long, from its second mark: what lies before holds the warm-up.
SECONDS = 8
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


def report(binary: Path, name: str, folder: Path) -> Any:
    project, path = PROJECTS[name], folder / f"{name}.json"
    path.unlink(missing_ok=True)
    words = [binary, "run", "--json", path, "--", *project.words()]
    done = subprocess.run(words, cwd=folder, env=environment(project, folder), capture_output=True, text=True)
    (folder / f"{name}.txt").write_text(done.stderr + done.stdout)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(path.read_text())


def measure(binary: Path, name: str, folder: Path) -> bool:
    """Prints the project's row, and returns whether both targets are met."""
    project, found = PROJECTS[name], report(binary, name, folder)
    ours, own = found["stages"]["full_step"]["seconds_per_batch"], own_step(project, project.words(), folder)
    cells = [name, f"{1000 * ours:.0f} ms", f"{1000 * own:.0f} ms", f"{ours / own - 1:+.0%}"]
    is_met = abs(ours / own - 1) <= STEP_TOLERANCE
    first = next((cause for cause in found["verdict"]["causes"] if cause["fix"] and cause["speedup"]), None)
    changed = first and project.following(first["fix"], folder)
    if changed:
        claimed, true = first["speedup"], own / own_step(project, changed, folder)
        cells += [f"`{first['id']}`", f"{claimed:.2f}x", f"{true:.2f}x", f"{claimed / true - 1:+.0%}"]
        is_met &= abs(claimed / true - 1) <= GAIN_TOLERANCE
    elif first:
        cells += [f"`{first['id']}`", f"{first['speedup']:.2f}x", "cannot be applied", ""]
        is_met = False
    else:
        cells += ["none", "", "", ""]
    print("| " + " | ".join(cells) + " |", flush=True)
    return is_met


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(PROJECTS)}")
    parser.add_argument("--keep", type=Path, help="a folder in which the data and each project's report stay")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(PROJECTS):
        parser.error(f"no such project: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        if not (folder / "photos").exists():
            data.generate(folder)
            settings = environment(PROJECTS["ultralytics"], folder)
            subprocess.run(
                ["yolo", "settings", "sync=False"], cwd=folder, env=settings, capture_output=True, check=True
            )
        print("| Project | Our step | Its own | Error | First advice | Claimed | True | Error |\n" + "|---" * 8 + "|")
        missed = []
        for name in options.names or PROJECTS:
            try:
                is_met = measure(options.binary, name, folder)
            except RuntimeError as error:
                is_met = False
                print(f"{name} failed: {error}", file=sys.stderr)
            missed += [] if is_met else [name]
    return f"A target was missed: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main())
