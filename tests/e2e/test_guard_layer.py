"""The write guard by itself, in real processes on real files."""

import http.server
import json
import os
import sqlite3
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "tests/workloads/guard"
# Set this to try the tests that need no libraries on another version of Python.
PYTHON = os.environ.get("GUARD_TEST_PYTHON", sys.executable)
PRELUDE = "import os, shutil, subprocess, sys, tempfile\nfrom pathlib import Path\nfrom stallcheck_probe import guard\n"


def snapshot(folder):
    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        return (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns) if path.is_file() else "folder"

    return {str(path.relative_to(folder)): state(path) for path in folder.rglob("*")}


class Project:
    def __init__(self, base):
        self.base, self.folder, self.scratch = base, base / "project", base / "private/scratch"
        self.scratch.mkdir(parents=True)
        (base / "cache/hub").mkdir(parents=True)
        for name in ["ckpt/model.pt", "ckpt/old/model.pt", "ckpt/old/log.txt", "runs/log.txt", "allowed/model.pt"]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(f"old {name}")
        (self.folder / "last.ckpt").symlink_to("ckpt/model.pt")
        (self.folder / "shortcut").symlink_to("runs")

    def run(self, *args, guarded=True, landlock=False, cap=1 << 20, **variables):
        self.before = snapshot(self.folder)
        settings = {
            "scratch": str(self.scratch),
            "reports": str(self.base / "private/reports"),
            "allowed": [str(self.folder / "allowed")],
            "cap": cap,
        }
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.base / "home"),
            "TMPDIR": str(self.base),
            "TORCH_HOME": str(self.base / "cache"),
            "PYTHONPATH": os.pathsep.join([str(WORKLOADS / "site"), str(ROOT / "src/probe")]),
            "STALLCHECK_NO_LANDLOCK": "0" if landlock else "1",
            **({"GUARD_TEST": json.dumps(settings)} if guarded else {}),
            **variables,
        }
        done = subprocess.run(
            [PYTHON, *map(str, args)], cwd=self.folder, env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        assert not guarded or self.reported("fault") == []
        return done.stdout

    def script(self, source, **options):
        path = self.base / "train.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return self.run(path, **options)

    def reported(self, action):
        reports = map(json.loads, (self.base / "private/reports").read_text().splitlines())
        return [path.removeprefix(f"{self.folder}/") for name, path in reports if name == action]

    def differences(self):
        after = snapshot(self.folder)
        return {name for name in {*after, *self.before} if after.get(name) != self.before.get(name)}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


@pytest.mark.parametrize(("seed", "seal_at"), [(2, 0), (3, 60)])
def test_script_sees_what_it_would_see_unguarded(project, tmp_path, seed, seal_at):
    command = (WORKLOADS / "file_operations.py", seed, 200, seal_at)
    expected = Project(tmp_path.resolve() / "unguarded").run(*command, guarded=False)
    assert project.run(*command, landlock=seed == 2).splitlines() == expected.splitlines()
    assert not project.differences() & set(project.before)
    assert seal_at or not project.differences()


def test_new_files_are_real_only_before_training(project):
    project.script("""
        os.mkdir("data")
        Path("data/part").write_text("download")
        os.rename("data/part", "data/set")
        Path("junk").touch()
        os.remove("junk")
        assert subprocess.check_output(["cat", "data/set"]) == b"download"
        os.link("ckpt/model.pt", "data/linked")
        Path("data/linked").write_text("changed")
        log = open("train.log", "w", buffering=1)
        log.write("before\\n")
        guard.seal()
        guard.seal()
        log.write("after\\n")
        assert Path("train.log").read_text() == "before\\nafter\\n"
        shutil.rmtree("data")
        os.remove("ckpt/model.pt")
        Path("late").write_text("one")
        Path("late").write_text("two")
    """)
    assert project.differences() == {"data", "data/set", "train.log"}
    assert (project.folder / "train.log").read_text() == "before\n"
    assert {"data", "train.log"} <= set(project.reported("created"))
    assert "ckpt/model.pt" in project.reported("kept")
    assert project.reported("diverted").count("late") == 1


def test_links_and_descriptors_reach_the_same_file(project):
    project.script("""
        Path("last.ckpt").write_text("new")
        assert Path("ckpt/model.pt").read_text() == Path("last.ckpt").read_text() == "new"
        guard.seal()
        os.symlink("ckpt/old", "latest")
        assert Path("latest/log.txt").read_text() == "old ckpt/old/log.txt"
        with open("runs/log.txt") as file:
            os.fchmod(file.fileno(), 0o400)
        folder = os.open("shortcut", os.O_RDONLY)
        os.unlink("log.txt", dir_fd=folder)
        assert os.listdir("runs") == os.listdir(folder) == []
        assert shutil.rmtree.avoids_symlink_attacks and os.stat in os.supports_dir_fd
    """)
    assert not project.differences()


def test_workers_share_the_overlay_and_may_write_to_allowed_paths(project):
    project.script(
        """
        import multiprocessing

        def work(method):
            assert Path("ckpt/model.pt").read_text() == "new"
            assert tempfile.gettempdir() == os.environ["TMPDIR"] == os.path.dirname(os.getcwd())
            Path(method).write_text("from worker")
            Path("allowed", method).write_bytes(b"sample")

        if __name__ == "__main__":
            guard.seal()
            Path("ckpt/model.pt").write_text("new")
            for method in ["fork", "spawn"]:
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.apply(work, [method])
                assert Path(method).read_text() == "from worker"
            Path("allowed/train.log").write_text("loss")
            Path("allowed/weights").write_bytes(b"nonsense")
            os.remove("allowed/model.pt")
    """,
        landlock=True,
    )
    assert project.differences() == {"allowed/fork", "allowed/spawn", "allowed/train.log"}


def test_caches_are_real_unless_they_hold_the_project(project):
    (project.base / "cache/hub/index").write_text("old")
    project.script(
        """
        Path("../cache/hub/index").write_text("new")
        Path("ckpt/model.pt").write_text("new")
    """,
        HF_HUB_CACHE=str(project.base),
    )
    assert (project.base / "cache/hub/index").read_text() == "new"
    assert not project.differences()


def test_scratch_is_capped_and_large_files_are_not_copied(project):
    (project.folder / "large").write_bytes(b"x" * 300_000)
    project.script(
        """
        guard.seal()
        with open("large", "r+b") as file:
            assert len(file.read()) == 300_000
        with open("large", "a") as file:
            file.write("end")
        assert Path("large").read_text() == "end"
        for epoch in range(20):
            Path(f"{epoch}.pt").write_bytes(bytes(100_000))
            assert os.path.getsize(f"{epoch}.pt") == 100_000
        assert os.path.getsize("0.pt") == 0
    """,
        cap=400_000,
    )
    assert sum(path.stat().st_size for path in (project.scratch / "tree").rglob("*.pt")) <= 500_000
    assert not project.differences()


def test_replaced_functions_behave_like_the_originals(project):
    output = project.script("""
        import io, pickle
        guard.seal()
        assert pickle.loads(pickle.dumps([open, os.stat])) == [open, os.stat]
        assert isinstance(open("runs/log.txt", "rb").raw, io.FileIO)
        assert open("new.txt", "w").name == "new.txt"
        with open(os.devnull, "w") as null, tempfile.NamedTemporaryFile(dir=".") as near, tempfile.TemporaryFile():
            null.write("gone")
            assert os.path.exists(near.name)
        reads = []
        guard.on_read = reads.append
        open(b"runs/log.txt").close()
        os.close(os.open(Path("last.ckpt"), os.O_RDONLY))
        print(*reads)
    """)
    assert output == "runs/log.txt last.ckpt\n"
    assert not project.differences()


def test_kernel_stops_subprocesses(project):
    project.script(
        """
        guard.seal()
        os.system("rm -rf ckpt; echo nonsense > runs/log.txt; touch new")
        subprocess.run(["mktemp"], check=True, env=dict(os.environ))
        os.environ.update(dict(os.environ))
        assert os.system("mktemp && echo loss > allowed/train.log") == 0
    """,
        landlock=True,
    )
    if not project.reported("locked"):
        pytest.skip("this kernel has no Landlock")
    assert project.differences() == {"allowed/train.log"}


def test_patches_run_after_import_and_faults_are_handed_over(project):
    output = project.script("""
        from stallcheck_probe import imports
        imports.on_fault = lambda fault: print(type(fault).__name__)
        imports.after_import("colorsys", lambda module: 1 / 0)
        imports.after_import("colorsys", lambda module: print(module.rgb_to_hsv.__name__))
        imports.after_import("os", lambda module: print("at once"))
        import colorsys
        print(type(colorsys.__spec__.loader).__name__, colorsys.__loader__ is colorsys.__spec__.loader)
    """)
    assert output.splitlines() == ["at once", "ZeroDivisionError", "rgb_to_hsv", "SourceFileLoader True"]


def test_library_writers_leave_no_weights(project):
    h5py = pytest.importorskip("h5py")
    (project.folder / "large.dat").write_bytes(bytes(1 << 20))
    with sqlite3.connect(project.folder / "runs.db") as database:
        database.executescript("create table runs (id); insert into runs values (1)")
    project.run(WORKLOADS / "save_weights.py")
    assert project.differences() == {"features.pt", "history.h5", "mapped.dat", "allowed/sample.pt"}
    assert (project.folder / "mapped.dat").read_bytes() == b"\1" * 4
    assert not snapshot(project.base / "cache/hub")
    with h5py.File(project.folder / "history.h5") as file:
        assert list(file) == ["before"]


def test_library_uploads_never_reach_the_hub(project):
    requests = []

    class EmptyHub(http.server.BaseHTTPRequestHandler):
        def answer(self):
            requests.append(self.command)
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    with http.server.HTTPServer(("127.0.0.1", 0), EmptyHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.script(
            """
            import huggingface_hub as hub
            from huggingface_hub.utils import EntryNotFoundError
            repo = hub.create_repo("me/model").repo_id
            try:
                hub.ModelCard.load(repo)
            except EntryNotFoundError:
                pass
            assert hub.upload_folder(repo_id=repo, folder_path="ckpt", run_as_future=True).result().oid
            assert hub.HfApi().create_commit(repo, [], commit_message="weights").commit_message == "weights"
            hub.delete_repo("me/other")
            assert os.environ["WANDB_MODE"] == "offline"
        """,
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
            HF_HUB_DISABLE_TELEMETRY="1",
            WANDB_MODE="online",
        )
        server.shutdown()
    assert set(requests) in ({"HEAD"}, {"HEAD", "GET"})
    assert project.reported("upload_suppressed") == ["me/model", "me/other"]
