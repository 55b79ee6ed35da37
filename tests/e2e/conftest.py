"""Runs the binary in $STALLCHECK_BINARY on scripts that each test writes."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PRELUDE = "import os, sys, time, rig, torch\nfrom torch.utils.data import DataLoader\n"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("first_case_is_quick"):
            if item.function in seen:
                item.add_marker("slow")
            seen.add(item.function)


class Run:
    def __init__(self, process, report):
        self.status, self.stdout, self.stderr, self.report = process.returncode, process.stdout, process.stderr, report
        self.verdict = report and report["verdict"]
        self.causes = {cause["id"]: cause for cause in self.verdict["causes"]} if report else {}

    def __repr__(self):
        return f"exit {self.status}\n{self.stdout}\n{self.stderr}"

    def expect(self, bottleneck):
        assert self.status == 0 and self.verdict["bottleneck"] == bottleneck, repr(self)
        return self

    def seconds(self, stage):
        return self.report["stages"][stage]["seconds_per_batch"]


class Bench:
    """A project folder, with stallcheck's temporary files and its report kept outside it."""

    def __init__(self, base, temporary):
        self.folder, self.temporary, self.report = base / "project", temporary, base / "report.json"
        self.folder.mkdir()
        self.binary = os.environ["STALLCHECK_BINARY"]
        self.environment = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "tests/workloads"),
            "TMPDIR": str(temporary),
            "STALLCHECK_NVML": str(base / "no-such-library"),
            "CUDA_VISIBLE_DEVICES": "",
            "MARK_OF_THIS_TEST": str(base),
        }
        for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
            self.environment.pop(name, None)

    def write(self, source, name="train.py", prelude=PRELUDE):
        (self.folder / name).write_text(prelude + textwrap.dedent(source))
        return name

    def start(self, *arguments, command="run", under=(), **environment):
        words = [*under, self.binary, command, "--json", self.report, *arguments]
        self.report.unlink(missing_ok=True)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            list(map(str, words)), cwd=self.folder, env={**self.environment, **environment}, **pipes
        )

    def finish(self, process):
        try:
            process.stdout, process.stderr = process.communicate(timeout=240)
        finally:
            process.kill()
        if process.returncode == 77:
            pytest.skip(process.stderr.strip())
        return Run(process, json.loads(self.report.read_text()) if self.report.exists() else None)

    def run(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def script(self, source, *flags, **options):
        return self.run(*flags, self.write(source), **options)

    def plain(self, source, *flags, **options):
        """A script with no PyTorch, which starts at once. Its loader is `load`."""
        return self.run("--loader", "load", *flags, self.write(source, prelude="import os, sys, time\n"), **options)

    def with_probe(self, source, *arguments, prelude=PRELUDE):
        """Runs a script that imports parts of the probe. On PYTHONPATH, its sitecustomize would run."""
        script = self.write(source, prelude=f"{prelude}sys.path.append({str(ROOT / 'src/probe')!r})\n")
        environment = {**self.environment, "PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run([sys.executable, script, *arguments], cwd=self.folder, env=environment, check=True)

    def files(self):
        found = (path for path in self.folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in found}

    def survivors(self, patience=0.0):
        """The living processes that this test started, however far down."""
        mark, deadline = f"MARK_OF_THIS_TEST={self.environment['MARK_OF_THIS_TEST']}\0".encode(), time.time() + patience
        while True:
            found = [int(path.parent.name) for path in Path("/proc").glob("[0-9]*/environ") if mark in _read(path)]
            if not found or time.time() > deadline:
                return found
            time.sleep(0.1)


def _read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


@pytest.fixture
def bench(tmp_path):
    import tempfile

    # Short, since the path of a socket goes under it.
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as temporary:
        made = Bench(tmp_path, Path(temporary))
        yield made
        survivors = made.survivors(patience=15)
        for pid in survivors:
            os.kill(pid, 9)
        assert not survivors, "processes outlived the run"
        assert not list(made.temporary.glob("stallcheck-*")), "temporary files outlived the run"


@pytest.fixture
def await_line():
    def wait(process, words):
        for line in process.stderr:
            if words in line:
                return
        if process.wait() == 77:
            pytest.skip(line.strip())
        pytest.fail(f"stallcheck ended before it printed {words!r}")

    return wait


@pytest.fixture(scope="session")
def stand_in_folder(tmp_path_factory):
    sys.path.append(str(ROOT / "tests"))
    from gpu_stand_in import library

    if not library.can_be_built():
        pytest.skip("the stand-in GPU needs PyTorch's CUDA build for Linux")
    return library.build(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def gpu(bench, stand_in_folder, tmp_path):
    """Gives the bench a stand-in GPU, on which PyTorch's own CUDA code runs. Call it to plant NVML's readings."""
    from gpu_stand_in import library

    def plant(**readings):
        for name, value in readings.items():
            (tmp_path / "readings" / name).write_text(str(value))

    (tmp_path / "readings").mkdir()
    del bench.environment["CUDA_VISIBLE_DEVICES"], bench.environment["STALLCHECK_NVML"]
    with library.device(stand_in_folder) as variables:
        bench.environment.update(variables, STANDIN_SPIN="0", STANDIN_READINGS=str(tmp_path / "readings"))
        yield plant


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Makes a folder of JPEGs in two classes."""
    import io

    from PIL import Image

    def make(size, count):
        folder, jpeg = tmp_path_factory.mktemp("photos"), io.BytesIO()
        Image.effect_noise(size, 12).convert("RGB").save(jpeg, "JPEG", quality=85)
        for index in range(count):
            (folder / f"class{index % 2}").mkdir(exist_ok=True)
            (folder / f"class{index % 2}/{index}.jpg").write_bytes(jpeg.getvalue())
        return folder

    return make
