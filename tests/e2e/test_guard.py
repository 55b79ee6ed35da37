"""The write guard's rule: what existed is unchanged, and what the run made is gone."""

import os
import signal
import subprocess
import sys
from multiprocessing import shared_memory
from pathlib import Path

import pytest
from guarded import PYTHON, WORKLOADS, needs_lock, populate, project_fixture, snapshot, with_and_without_lock  # noqa: F401
from test_failures import on_mount

# Set this for a longer hunt.
SEEDS = range(int(os.environ.get("GUARD_TEST_SEEDS", "3")))
ENDINGS = [None, signal.SIGINT, signal.SIGKILL]


@with_and_without_lock
@pytest.mark.parametrize("seed", SEEDS)
def test_random_operations_read_back_as_without_the_guard_and_leave_no_trace(project, tmp_path, seed, lock):
    ending, compared, training_from = ENDINGS[seed % len(ENDINGS)], 120, 50
    command = [sys.executable, WORKLOADS / "file_operations.py", str(2 * seed + lock)]
    populate(tmp_path / "unguarded")
    unguarded = [*command, str(compared), str(training_from)]
    expected = subprocess.check_output(unguarded, cwd=tmp_path / "unguarded", text=True).splitlines()
    assert snapshot(tmp_path / "unguarded").keys() != snapshot(project.folder).keys()

    # The soak keeps the run going for as long as the script does, and a signal comes in the midst of further steps.
    steps = 10**9 if ending else compared
    process = project.start("--show-output", "--soak", "5m", "--", *command, steps, training_from, lock=lock)
    seen = []
    for line in process.stderr:
        seen += [line.rstrip("\n")] if line.startswith("step ") else []
        if len(seen) == compared:
            break
    if ending:
        process.send_signal(ending)
    project.bench.finish(process)
    assert project.bench.survivors(patience=15) == []
    assert not project.differences()
    assert not snapshot(project.home) and not snapshot(project.bench.temporary)
    for got, wanted in zip(seen + ["nothing"] * compared, expected):
        assert got == wanted


@with_and_without_lock
def test_the_run_says_what_protects_the_files_and_what_it_diverted(project, lock):
    script = project.write("""
        shutil.copy("ckpt/model.pt", "backup.pt")
        assert os.system("rm ckpt/model.pt") == 0
        train()
    """)
    run = project.run(PYTHON, script, lock=lock).expect("data_loading")
    (line,) = [line for line in run.stderr.splitlines() if line.startswith("Write guard: ")]
    assert ("no kernel lock" not in line) == lock
    guard = run.report["run"]["guard"]
    assert guard["kernel_backed"] == lock and guard["created"] == []
    assert [Path(path).name for path in guard["diverted"] + guard["kept"]] == ["backup.pt", "model.pt"]
    assert not project.differences()


def test_links_and_descriptors_reach_the_same_file(project):
    project.script(
        """
        Path("last.ckpt").write_text("new")
        assert Path("ckpt/model.pt").read_text() == Path("last.ckpt").read_text() == "new"
        os.symlink("ckpt/old", "latest")
        assert Path("latest/log.txt").read_text() == "old ckpt/old/log.txt"
        os.link("ckpt/old/model.pt", "linked")
        Path("linked").write_text("changed")
        os.symlink(os.path.abspath("allowed/model.pt"), "pointer")
        Path("pointer").write_text("through a diverted link")
        with open("runs/log.txt") as file:
            os.fchmod(file.fileno(), 0o400)
        folder = os.open("shortcut", os.O_RDONLY)
        os.unlink("log.txt", dir_fd=folder)
        assert os.listdir("runs") == os.listdir(folder) == []
        assert shutil.rmtree.avoids_symlink_attacks and os.stat in os.supports_dir_fd
    """,
        lock=False,
    )
    assert not project.differences()


def test_a_real_link_and_other_programs_see_what_the_script_changed(project):
    project.script("""
        os.chdir("ckpt")
        Path("model.pt").write_text("new")
        os.chdir("..")
        assert Path("last.ckpt").read_text() == "new"
        os.rename("runs", "archive")
        assert not os.path.exists("shortcut/log.txt")
        assert subprocess.run(["cat", "runs/log.txt"]).returncode != 0
        Path("runs").write_text("a file")
        assert "shortcut" in next(os.walk("."))[2]
        assert os.system("echo 1 >> runs/log.txt") != 0
    """)
    assert not project.differences()


def test_replaced_functions_behave_like_the_originals(project):
    project.script("""
        import io, pickle
        assert pickle.loads(pickle.dumps([open, os.stat, os.system])) == [open, os.stat, os.system]
        assert isinstance(open("runs/log.txt", "rb").raw, io.FileIO)
        assert open("new.txt", "w").name == "new.txt"
        with open(os.devnull, "w") as null, tempfile.NamedTemporaryFile(dir=".") as near, tempfile.TemporaryFile():
            null.write("gone")
            assert os.path.exists(near.name)
        assert subprocess.run(["rm", "new.txt"]).args == ["rm", "new.txt"]
    """)
    assert not project.differences()


@with_and_without_lock
def test_modules_that_a_pth_file_imported_before_the_guard_are_guarded_too(project, tmp_path, lock):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "early.pth").write_text("import bz2, glob, importlib.resources, pathlib, tarfile, tempfile, tidy\n")
    project.write(
        """
        import contextlib, importlib.util, os, sys
        from os import remove
        class Rotation:
            def drop(self, path, unlink=os.unlink):
                unlink(path)
        @contextlib.contextmanager
        def dropping(path, *, unlink=os.unlink):
            yield
            unlink(path)
        spec = importlib.util.find_spec("unwanted")
        sys.modules["unwanted"] = unwanted = importlib.util.module_from_spec(spec)
        importlib.util.LazyLoader(spec.loader).exec_module(unwanted)
        sys.modules[__name__].__class__ = type("Special", (type(sys),), {})
        """,
        name=site / "tidy.py",
        prelude="",
    )
    (site / "unwanted.py").write_text("import sys; sys.loaded_unwanted = True")
    script = project.write("""
        import bz2, glob, tarfile, tidy
        assert not hasattr(sys, "loaded_unwanted")
        tidy.remove("ckpt/model.pt")
        tidy.Rotation().drop("ckpt/old/model.pt")
        with tidy.dropping("ckpt/old/log.txt"), tempfile.NamedTemporaryFile(dir="ckpt") as near:
            assert os.path.exists(near.name)
        with bz2.open("ckpt/a.bz2", "w"), tarfile.open("ckpt/b.tar", "w"):
            Path("ckpt/c.txt").write_text("new")
        left = sorted(glob.glob("ckpt/**/*.*", recursive=True))
        assert left == ["ckpt/a.bz2", "ckpt/b.tar", "ckpt/c.txt"], left
        print("all done")
    """)
    run = project.run("--show-output", "--", tmp_path / "venv/bin/python", script, lock=lock)
    assert not project.differences()
    assert "all done\n" in run.stderr, run


@with_and_without_lock
def test_a_script_imports_and_runs_what_it_wrote_from_a_folder_that_it_made(project, lock):
    (project.folder / "earlier.py").write_text("value = 1")
    project.script(
        """
        sys.path.insert(0, os.getcwd())
        import earlier
        Path("generated.py").write_text("value = 2")
        import generated, runpy
        assert runpy.run_path("generated.py")["value"] == 2
        os.makedirs("outputs/today")
        os.chdir("outputs/today")
        Path("job.py").write_text("import os; print(os.getcwd()); open('result', 'w').write('done')")
        assert subprocess.check_output([sys.executable, "job.py"], text=True).strip() == os.getcwd()
        assert (earlier.value, generated.value, Path("result").read_text()) == (1, 2, "done")
    """,
        lock=lock,
        PYTHONDONTWRITEBYTECODE="",
    )
    assert not project.differences()


def test_children_share_the_overlay_whatever_their_environment(project):
    project.script(
        """
        import multiprocessing

        def work(method):
            assert Path("ckpt/model.pt").read_text() == "new"
            assert tempfile.gettempdir() == os.environ["TMPDIR"] and "stallcheck-" not in os.environ["TMPDIR"]
            Path(method).write_text("from worker")

        if __name__ == "__main__":
            Path("ckpt/model.pt").write_text("new")
            os.environ["PYTHONPATH"] = "."
            for method in ["fork", "spawn"]:
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.apply(work, [method])
                assert Path(method).read_text() == "from worker"
            subprocess.run([sys.executable, "-c", "import os; os.remove('runs/log.txt')"], env={}, check=True)
            assert not os.path.exists("runs/log.txt")
    """,
        lock=False,
    )
    assert not project.differences()


@with_and_without_lock
def test_an_allowed_path_takes_logs_and_caches_but_no_weights_and_no_removals(project, lock):
    (project.folder / "allowed/notes.txt").write_text("earlier")
    project.script(
        """
        import multiprocessing

        Path("allowed/cache.tmp").write_bytes(b"features")
        os.replace("allowed/cache.tmp", "allowed/cache.bin")
        Path("allowed/model.pt").write_bytes(b"untrained")
        os.remove("allowed/notes.txt")
        train(4)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(Path("allowed/sample").write_bytes, [b"sample"])
        Path("allowed/train.log").write_text("loss")
        assert os.system("echo loss > allowed/shell.log") == 0
        Path("allowed/state").write_bytes(b"nonsense")
        assert os.system("cp allowed/state allowed/copy && rm allowed/model.pt") == 0
    """,
        "--allow-writes",
        "allowed",
        lock=lock,
    )
    assert project.differences() == {f"allowed/{name}" for name in ["cache.bin", "sample", "train.log", "shell.log"]}


@with_and_without_lock
def test_a_missing_allowed_path_is_missing_until_the_script_makes_it(project, lock):
    paths = ["cache", "index.npy", "logs/run.json", "unused/folder", "unused.log", "odd.v2"]
    project.script(
        f"""
        assert not any(map(os.path.exists, {paths}))
        os.mkdir("cache")
        Path("cache/part").write_bytes(b"1")
        with open("index.npy", "xb") as file:
            file.write(b"2")
        Path("run.tmp").write_text("3")
        os.replace("run.tmp", "logs/run.json")
        os.mkdir("odd.v2")
        assert all(map(os.path.exists, ["cache", "index.npy", "logs/run.json"])) and os.path.isdir("odd.v2")
    """,
        *(f"--allow-writes={path}" for path in paths),
        lock=lock,
    )
    assert project.differences() == {"cache", "cache/part", "index.npy", "logs", "logs/run.json"}
    assert (project.folder / "logs/run.json").read_text() == "3"


@with_and_without_lock
def test_download_caches_are_real_unless_they_hold_the_project(project, lock):
    project.script(
        """
        hub = Path.home() / ".cache/torch/hub/checkpoints"
        hub.mkdir(parents=True, exist_ok=True)
        (hub / "resnet.pth.partial").write_bytes(b"download")
        shutil.move(hub / "resnet.pth.partial", hub / "resnet.pth")
        Path("ckpt/model.pt").write_text("new")
    """,
        HF_HUB_CACHE=str(project.folder.parent),
        lock=lock,
    )
    kept = {name for name, state in snapshot(project.home).items() if state != "folder"}
    assert kept == {".cache/torch/hub/checkpoints/resnet.pth"} and len(snapshot(project.home)) == 5
    assert not project.differences()


@with_and_without_lock
@pytest.mark.parametrize("name", ["scratch", "cache", "pipelines", "link-cache"])
def test_a_disk_that_cache_variables_point_at_is_guarded(project, lock, name):
    disk = project.folder.parent / "disks" / name.removesuffix("-cache")
    (disk / "checkpoint-5").mkdir(parents=True)
    for file in "checkpoint-5/pytorch_model.bin", "metrics.csv":
        (disk / file).write_text("old")
    if disk.name != name:
        disk.with_name(name).symlink_to(disk)
    before = snapshot(disk)
    variables = ["HF_DATASETS_CACHE", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR", "PIP_CACHE_DIR", "UV_CACHE_DIR"]
    run = project.script(
        """
        disk = Path(os.environ["NUMBA_CACHE_DIR"])
        shutil.rmtree(disk / "checkpoint-5")
        (disk / "metrics.csv").write_text("new")
        (disk / "checkpoint-9").mkdir()
        import ctypes
        for variable in "TRITON_CACHE_DIR", "UV_CACHE_DIR":  # Their tools write past Python.
            assert ctypes.CDLL(None).mkdir(os.fsencode(os.environ[variable]), 0o700) == 0
    """,
        **dict.fromkeys(variables, str(disk.with_name(name))),
        lock=lock,
    )
    assert snapshot(disk) == before and f"{', '.join(variables)} is guarded too" in run.stderr


@pytest.mark.parametrize(
    ("variable", "subfolder", "dedicated"),
    [
        ("HF_HOME", "datasets", "huggingface"),
        ("KERAS_HOME", "datasets", ".keras"),
        ("XDG_CACHE_HOME", "clip", ".cache"),
    ],
)
def test_an_everyday_folder_is_a_cache_only_in_a_home_that_is_one(project, variable, subfolder, dedicated):
    for name, expected in ("workspace", "old"), (dedicated, "new"):
        file = project.folder.parent / name / subfolder / "split.csv"
        file.parent.mkdir(parents=True)
        file.write_text("old")
        project.script(f"Path({str(file)!r}).write_text('new')", **{variable: str(file.parents[1])})
        assert file.read_text() == expected


@pytest.mark.parametrize("name", ["numba", ".numba", "NumbaCache", "jit-cache"])
def test_a_folder_that_is_named_as_a_cache_is_filled(project, name):
    cache = project.folder.parent / name
    cache.mkdir()
    run = project.script("Path(os.environ['NUMBA_CACHE_DIR'], 'f.nbi').write_text('new')", NUMBA_CACHE_DIR=str(cache))
    assert (cache / "f.nbi").read_text() == "new" and "NUMBA_CACHE_DIR" not in run.stderr


@needs_lock
def test_miopen_keeps_what_it_has_tuned_and_the_heap_of_multiprocessing_is_no_file_of_the_users(project):
    run = project.script("""
        import ctypes, multiprocessing
        multiprocessing.Value("i")
        tuned = Path.home() / ".config/miopen"
        tuned.mkdir(parents=True, exist_ok=True)
        assert ctypes.CDLL(None).creat(os.fsencode(tuned / "find.db"), 0o600) >= 0
    """)
    assert (project.home / ".config/miopen/find.db").exists() and "pym-" not in run.stdout


def test_old_checkpoints_make_room_and_a_large_file_is_not_copied(project):
    (project.folder / "large").write_bytes(b"x" * 9_000_000)
    run = project.script(
        """
        import mmap
        Path("data").write_bytes(bytes(2_000_000))
        train(4)
        with open("large", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[0] = 0
            assert mapped[:2] == b"\\0x"
        with open("large", "a") as file:
            file.write("end")
        assert os.path.getsize("large") == 9_000_003
        for epoch in range(30):
            Path(f"{epoch}.pt").write_bytes(bytes(2_000_000))
            assert os.path.getsize(f"{epoch}.pt") == 2_000_000
        assert (os.path.getsize("0.pt"), os.path.getsize("data")) == (0, 2_000_000)
    """,
        under=on_mount("size=30m", project.bench.temporary),
    )
    assert "large is too large to copy" in run.stderr
    assert not project.differences()


@pytest.mark.parametrize(
    "filling",
    [
        "Path('big').write_bytes(bytes(20_000_000))",
        "file = open('big', 'w+b'); file.truncate(20_000_000); mmap.mmap(file.fileno(), 0).write(bytes(20_000_000))",
    ],
    ids=["written", "mapped"],
)
def test_a_temporary_folder_that_fills_up_is_named(project, filling):
    run = project.attempt(f"import mmap\ntrain(4)\n{filling}", under=on_mount("size=8m", project.bench.temporary))
    error = run.stderr.splitlines()[-1]
    assert run.status == 2 and "filled up" in error and "set TMPDIR" in error and "SIGBUS" not in run.stderr, run


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_runs_shared_memory_goes_and_that_of_others_stays(project, await_line, ending):
    name = f"guard-test-{os.getpid()}"
    segments = [shared_memory.SharedMemory(f"{name}-earlier", create=True, size=1)]
    script = project.write(f"""
        import ctypes, multiprocessing
        from multiprocessing.shared_memory import SharedMemory
        SharedMemory("{name}-closed", create=True, size=1).close()
        Path("/dev/shm/{name}-file").write_text("cache")
        assert ctypes.CDLL(None).open(b"/dev/shm/{name}-native", os.O_CREAT | os.O_RDWR, 0o600) > 0
        lock = multiprocessing.get_context("spawn").Lock()
        print("semaphore", lock._semlock.name)
        earlier = SharedMemory("{name}-earlier")
        earlier.buf[0] = 1
        earlier.unlink()
        again = SharedMemory("{name}-earlier", create=True, size=1)
        assert again.buf[0] == 0
        print("made them all")
        train()
    """)
    try:
        process = project.start("--show-output", "--soak", "5m", PYTHON, script)
        semaphore = next(line for line in process.stderr if line.startswith("semaphore")).split("/")[1].strip()
        await_line(process, "made them all")
        segments.append(shared_memory.SharedMemory(f"{name}-meanwhile", create=True, size=1))
        assert {f"sem.{semaphore}", f"{name}-closed", f"{name}-native"} <= set(os.listdir("/dev/shm"))
        process.send_signal(ending)
        project.bench.finish(process)
        assert project.bench.survivors(patience=15) == []
        left = {found for found in os.listdir("/dev/shm") if name in found or semaphore in found}
        assert left == {f"{name}-earlier", f"{name}-meanwhile"} and segments[0].buf[0] == 0
    finally:
        for segment in segments:
            segment.unlink()


def test_the_synthetic_folder_goes_after_a_kill_by_name(bench, await_line):
    process = bench.start("--synthetic", "--engine", "python")
    await_line(process, "starting")
    assert list(bench.temporary.glob("stallcheck-*/*/*.jpg"))
    # As `pkill -9 stallcheck` would, but only among this test's processes. A keeper takes its own name at once.
    while len(named := [pid for pid in bench.survivors() if "stallcheck" in name_of(pid)]) > 1:
        assert process.poll() is None
    assert named == [process.pid]
    process.kill()
    bench.finish(process)
    assert bench.survivors(patience=15) == [] and not snapshot(bench.temporary)


def name_of(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text()
    except OSError:
        return ""


def test_a_partial_report_goes_beside_a_finished_one(project, await_line):
    script, finished = project.write("train()"), (WORKLOADS.parents[1] / "fixtures/reports/v1-run.json").read_text()
    (project.folder / "base.json").write_text(finished)
    (project.folder / "post.md").write_text("yesterday's")
    words = ["run", "--loader", "load", "--json", "base.json", "--markdown", "post.md", "--html", "new.html", script]
    options = {"cwd": project.folder, "env": project.bench.environment, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([project.bench.binary, *words], stdout=subprocess.PIPE, **options)
    await_line(process, "cached batch")
    process.send_signal(signal.SIGINT)
    run = project.bench.finish(process)
    assert run.status == 130 and "base.partial.json" in run.stderr and "post.partial.md" in run.stderr, run
    assert (project.folder / "base.json").read_text() == finished
    assert (project.folder / "post.md").read_text() == "yesterday's"
    assert '"interrupted"' in (project.folder / "base.partial.json").read_text()
    assert (project.folder / "new.html").exists() and "new.partial" not in run.stderr


@pytest.mark.parametrize("steps", [0, 60], ids=["start-up", "training"])
def test_a_failed_scripts_output_shows_no_secret(project, steps):
    script = project.write(f"""
        train({steps})
        print(sys.argv[1:], os.environ["DB_PASSWORD"], {{"api_key": "from-a-file"}})
        raise ValueError(sys.argv[2])
    """)
    run = project.run(script, "--comet_api", "sunshine", "--image_key", "image", DB_PASSWORD="moonlight")
    shown = run.stdout + run.stderr + str(run.report)
    assert run.status == 2 and "'--image_key', 'image'" in run.stderr and "ValueError: ***" in run.stderr, run
    assert not [secret for secret in ("sunshine", "moonlight", "from-a-file") if secret in shown], run


def test_a_refused_option_shows_no_secret(bench):
    run = bench.run("--budget", "https://anna:sunshine@example.org", "train.py")
    assert run.status == 2 and "--budget" in run.stderr and "sunshine" not in run.stderr, run
