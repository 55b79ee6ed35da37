"""A folder of earlier results, for the tests of the write guard."""

import ctypes
import os
import sys
import textwrap
from pathlib import Path

import pytest

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads/guard"
# Set this to try the tests that need no libraries on another version of Python.
PYTHON = os.environ.get("GUARD_TEST_PYTHON", sys.executable)
PRELUDE = """\
import os, shutil, subprocess, sys, tempfile, time
from pathlib import Path
def load():
    time.sleep(0.02)
    return [1]
def train(steps=10**9):
    for _ in range(steps):
        load()
"""
EARLIER = ["ckpt/model.pt", "ckpt/old/model.pt", "ckpt/old/log.txt", "runs/log.txt", "allowed/model.pt"]
FINISHED = "the script has finished"


def landlock_version():
    """From the kernel, so that a product that fails to take the lock cannot excuse its tests."""
    create_ruleset, ask_version = 444, 1
    return ctypes.CDLL(None).syscall(create_ruleset, None, 0, ask_version) if sys.platform == "linux" else 0


needs_lock = pytest.mark.skipif(landlock_version() < 3, reason="this kernel has no Landlock that covers truncation")
with_and_without_lock = pytest.mark.parametrize(
    "lock", [pytest.param(True, marks=needs_lock, id="lock"), pytest.param(False, id="no-lock")]
)


def populate(folder):
    for name in EARLIER:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"old {name}")
    (folder / "last.ckpt").symlink_to("ckpt/model.pt")
    (folder / "shortcut").symlink_to("runs")


def snapshot(folder):
    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        return (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns) if path.is_file() else "folder"

    return {str(path.relative_to(folder)): state(path) for path in folder.rglob("*")}


class Project:
    def __init__(self, bench):
        self.bench, self.folder, self.home = bench, bench.folder, bench.folder.parent / "home"
        self.home.mkdir()
        populate(self.folder)
        bench.environment["HOME"] = str(self.home)
        for name in ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "UV_CACHE_DIR"):
            bench.environment.pop(name, None)

    def write(self, source, name="train.py", prelude=PRELUDE):
        path = self.folder.parent / name
        path.write_text(prelude + textwrap.dedent(source))
        return path

    def start(self, *arguments, lock=None, **options):
        self.before = snapshot(self.folder)
        unlocked = {"STALLCHECK_NO_LANDLOCK": "1"} if lock is False else {}
        return self.bench.start("--loader", "load", *arguments, **unlocked, **options)

    def run(self, *arguments, **options):
        return self.bench.finish(self.start(*arguments, **options))

    def attempt(self, source, *flags, **options):
        """A script that ends once it has done its part, which is quicker than waiting for a verdict."""
        script = self.write(f"{textwrap.dedent(source)}\nif __name__ == '__main__': print({FINISHED!r})")
        return self.run("--show-output", *flags, "--", PYTHON, script, **options)

    def script(self, source, *flags, **options):
        run = self.attempt(source, *flags, **options)
        assert f"{FINISHED}\n" in run.stderr, run
        return run

    def differences(self):
        after = snapshot(self.folder)
        return {name for name in {*after, *self.before} if after.get(name) != self.before.get(name)}


@pytest.fixture(name="project")
def project_fixture(bench):
    return Project(bench)
