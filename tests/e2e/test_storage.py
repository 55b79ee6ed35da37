"""Slow disks and mounts, soaks, and `watch`. The disks are real, and need root."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parents[1] / "tools"
READER = """
import glob, random
paths = glob.glob(os.environ["SLOW_DATA"] + "/*.bin")
random.shuffle(paths)
def load():
    path = paths.pop()
    paths.insert(0, path)
    {read}
    return [1]
while True:
    load()
    time.sleep(0.01)
"""
READS = {
    "read": "open(path, 'rb').read()",
    "mmap": "import mmap; mmap.mmap(os.open(path, os.O_RDONLY), 0, prot=mmap.PROT_READ)[::4096]",
}
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    content = os.urandom(1_000_000)
    for index in range(200):
        (folder / f"{index}.bin").write_bytes(content)
    folder.chmod(0o755)
    return folder


def slow_disk(folder, rate=10):
    return [TOOLS / "slow-disk", rate, folder]


@pytest.mark.parametrize(("how", "sampler"), [("read", "procfs"), ("mmap", "procfs"), ("read", "portable")])
@pytest.mark.calm
def test_a_slow_disk_is_found_however_it_is_read(bench, files, how, sampler):
    run = bench.plain(READER.format(read=READS[how]), under=slow_disk(files), STALLCHECK_SAMPLER=sampler)
    assert run.expect("disk_io").verdict["limited_by"] == "storage" and "MB/s" in run.causes["slow_storage"]["evidence"]
    assert "competing_io" not in run.causes and "This is a first epoch" in run.verdict["caveats"][0]
    assert 5e6 < run.report["stages"]["full_step"]["load"]["disk_bytes_per_second"] < 15e6


@pytest.mark.slow
def test_a_slow_disk_under_h5py_in_workers(bench, tmp_path):
    import h5py
    import numpy

    (tmp_path / "data").mkdir()
    with h5py.File(tmp_path / "data/rows.h5", "w") as file:
        file["rows"] = numpy.ones((200, 250_000), "float32")
    source = """
        import h5py
        class Rows(rig.Timed):
            file = None
            def __getitem__(self, index):
                self.file = self.file or h5py.File(os.environ["SLOW_DATA"] + "/rows.h5", locking=False)
                return torch.from_numpy(self.file["rows"][index][:4].copy())
        rig.Learner(rig.Sleeper(10)).fit(DataLoader(Rows(200), shuffle=True, num_workers=2))
    """
    run = bench.script(source, under=slow_disk(tmp_path / "data")).expect("disk_io")
    assert run.report["data"]["files"] == 1 and run.report["data"]["bytes"] > 199e6


def test_a_fuse_mount_is_remote_storage(bench, files):
    under = [sys.executable, TOOLS / "slow_mount.py", 80, files]
    run = bench.plain(READER.format(read="open(path, 'rb').read(9)"), under=under).expect("disk_io")
    assert run.verdict["limited_by"] == "network" and "files/s" in run.causes["remote_storage"]["evidence"]


@pytest.mark.alone
@pytest.mark.slow
def test_a_competing_reader_is_named(bench, files, tmp_path):
    rival = tmp_path / "backup"
    rival.symlink_to(sys.executable)
    read_on = "import glob, mmap, os\nwhile True:\n for path in glob.glob(os.environ['SLOW_DATA'] + '/*'):\n"
    read_on += "  file = os.open(path, os.O_DIRECT); os.readv(file, [mmap.mmap(-1, 1 << 20)]); os.close(file)"
    beside = [
        "sh",
        "-c",
        'code=$1; shift; "$0" -c "$code" & "$@"; status=$?; kill $!; wait; exit $status',
        rival,
        read_on,
    ]
    run = bench.plain(READER.format(read=READS["read"]), under=[*slow_disk(files, 20), *beside]).expect("disk_io")
    assert run.causes["competing_io"]["evidence"].startswith("backup (pid")


def test_cold_shows_the_disk_behind_the_cache_in_classes_that_the_loader_had_not_reached(bench, tmp_path):
    content = os.urandom(500_000)
    for index in range(300):
        path = tmp_path / "data" / ("cat" if index < 50 else "dog") / f"{index:03}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    warm_up = 'cat "$SLOW_DATA"/*/* >/dev/null; $SLOW_DISK_SET_RATE 5; exec "$@"'
    source = """
        import glob
        paths = sorted(glob.glob(os.environ["SLOW_DATA"] + "/*/*.bin"))
        class Files(rig.Timed):
            def __getitem__(self, index):
                open(paths[index], "rb").read()
                return torch.ones(4)
        rig.Learner(rig.Sleeper(20)).fit(DataLoader(Files(len(paths))))
    """
    run = bench.script(source, "--cold", under=[*slow_disk(tmp_path / "data", 900), "sh", "-c", warm_up, "sh"])
    assert not any("--cold" in caveat for caveat in run.expect("disk_io").verdict["caveats"])
    # From the disk a file takes 0.1 s. The last stage reads the second class.
    assert run.seconds("loader_only") > 0.05


def test_cold_says_so_when_there_is_nothing_to_evict(bench):
    run = bench.plain("def load():\n    time.sleep(0.05)\n    return [1]\nwhile True:\n    load()", "--cold")
    assert "--cold did not work" in run.verdict["caveats"][0]


def test_a_soak_passes_epoch_ends_and_sees_memory_grow(bench):
    source = """
        hoard = []
        def load():
            for _ in range(20):
                hoard.append(b"x" * 2_000_000)
                time.sleep(0.03)
                yield [1]
        while True:
            for batch in load():
                time.sleep(0.005)
    """
    run = bench.plain(source, "--soak", "8s").expect("data_loading")
    assert run.report["soak"]["epochs_ended"] >= 3 and "memory_growth" in run.causes


@pytest.mark.alone
def test_watch_a_job_that_is_bound_by_the_cpu_and_one_that_exits(bench):
    job = subprocess.Popen([sys.executable, "-c", "import time\nend = time.time() + 3\nwhile time.time() < end: pass"])
    run = bench.run(job.pid, "--budget", "60s", command="watch")
    assert job.wait() == 0 and "the job ended" in run.report["run"]["ending"]["message"]
    assert run.expect("inconclusive").verdict["limited_by"] == "cpu" and run.verdict["stall_share"] is None
    assert "The job was only observed" in run.stdout and run.report["observed"]["cpu_cores"] > 0.3


@pytest.mark.calm
def test_watch_a_job_that_is_bound_by_the_disk(bench, files):
    job = subprocess.Popen(
        [*map(str, slow_disk(files)), "sh", "-c", 'echo $$; exec cat "$SLOW_DATA"/* >/dev/null'], stdout=subprocess.PIPE
    )
    pid = job.stdout.readline().strip().decode()
    if not pid:
        pytest.skip("needs root, for a slow disk")
    time.sleep(0.2)
    run = bench.run(pid, "--budget", "3s", command="watch")
    os.kill(int(pid), 15)
    job.wait()
    assert run.expect("disk_io").verdict["limited_by"] == "storage"


def test_an_unprivileged_user_on_read_only_data(bench, files):
    python = "/usr/bin/python3"
    if os.geteuid() or not os.path.exists(python):
        pytest.skip("needs root, and a Python that any user may run")
    bench.temporary.chmod(0o777)
    bench.folder, bench.report = bench.temporary, bench.temporary / "report.json"
    subprocess.run(["cp", bench.binary, bench.temporary], check=True)
    bench.binary = bench.temporary / "stallcheck"
    script = bench.write(READER.format(read=READS["read"]), prelude="import os, time\n")
    flags = ["--loader", "load", "--", python, script]
    bench.run(*flags, under=[*slow_disk(files), *NOBODY], PYTHONPATH="", HOME="/nonexistent").expect("disk_io")


def test_data_below_a_folder_that_a_cache_variable_names_is_still_found(bench, files):
    cache = bench.report.parent / "numba-cache"
    shutil.copytree(files, cache / "samples", copy_function=os.link)
    source = READER.format(read=READS["read"])
    run = bench.plain(source, SLOW_DATA=str(cache / "samples"), NUMBA_CACHE_DIR=str(cache))
    assert run.report["data"]["files"] == 200, run
