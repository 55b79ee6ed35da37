"""`stallcheck data`, through the binary in $STALLCHECK_BINARY, on real disks and mounts."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
from PIL import Image

TOOLS = Path(__file__).parent.parent / "tools"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root")


@pytest.fixture(scope="module")
def binary() -> Iterator[str]:
    """The binary, where any user may run it."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield shutil.copy(os.environ["STALLCHECK_BINARY"], name)


@pytest.fixture
def folder() -> Iterator[Path]:
    """A folder that any user may enter, in /var/tmp because /tmp is often a RAM disk."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def make_files(folder: Path, count: int, size: int) -> Path:
    data = folder / "data"
    data.mkdir()
    content = os.urandom(size)
    for index in range(count):
        (data / f"{index:05}.bin").write_bytes(content)
    return data


def run(*command: object) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=120, check=False)
    if result.returncode == 77:
        pytest.skip(result.stderr.strip())
    return result


def survey(*command: object, budget: str = "2s") -> dict[str, Any]:
    result = run(*command, "--budget", budget, "--json", "-")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def on_slow_data(binary: str, user: Sequence[str] = (), cached: bool = False) -> list[str]:
    warm_up = 'cat "$SLOW_DATA"/* >/dev/null; ' if cached else ""
    return [*user, "sh", "-c", warm_up + 'exec "$0" data "$SLOW_DATA" "$@"', binary]


def helpful(report: dict[str, Any]) -> set[str]:
    return {finding["id"] for finding in report["findings"] if finding["helps"]}


def assert_refused(result: subprocess.CompletedProcess[str], cause: str) -> None:
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "panicked" not in result.stderr


@pytest.mark.parametrize("user", [[], NOBODY], ids=["root", "unprivileged"])
def test_cached_files_on_a_slow_read_only_disk_show_the_disk(binary: str, folder: Path, user: list[str]) -> None:
    data = make_files(folder, 40, 500_000)
    report = survey(TOOLS / "slow-disk", 50, data, *on_slow_data(binary, user, cached=True), budget="5s")
    assert report["memory"]["cached_share"] > 0.5
    assert report["storage"]["cache_avoided_by"] == "eviction"
    assert report["storage"]["mount"]["device"].startswith("loop")
    # The kernel sets this rate. From the cache it would be gigabytes a second.
    assert 10e6 < report["storage"]["cold_bytes_per_second"] < 150e6


def test_a_huge_file_is_read_in_pieces_and_a_faster_scratch_disk_is_noticed(binary: str, folder: Path) -> None:
    data = make_files(folder, 1, 70_000_000)
    report = survey(TOOLS / "slow-disk", 10, data, *on_slow_data(binary), "--scratch", folder, budget="4s")
    assert report["storage"]["packed"]
    assert report["storage"]["cold_bytes_per_second"] < 50e6
    assert not report["copies"]["same_disk"]
    assert "move" in helpful(report)
    assert list(folder.iterdir()) == [data]


@pytest.mark.parametrize(("user", "method"), [([], "eviction"), (NOBODY, "direct_reads")], ids=["root", "unprivileged"])
def test_a_slow_fuse_mount_needs_more_readers(binary: str, folder: Path, user: list[str], method: str) -> None:
    data = make_files(folder, 64, 10_000)
    report = survey(sys.executable, TOOLS / "slow_mount.py", 30, data, *on_slow_data(binary, user), budget="4s")
    assert report["storage"]["mount"]["kind"] == "fuse"
    assert report["storage"]["cache_avoided_by"] == method
    assert report["storage"]["passes"][0]["seconds_per_read"] >= 0.03
    assert "more_readers" in helpful(report)


@needs_root
def test_unreadable_files_are_counted_and_passed_over(binary: str, folder: Path) -> None:
    data = make_files(folder, 8, 10_000)
    (data / "00003.bin").chmod(0o600)
    (data / "private").mkdir(mode=0o700)
    os.mkfifo(data / "pipe")
    report = survey(*NOBODY, binary, "data", data, budget="20s")
    assert (report["files"]["count"], report["files"]["unreadable"]) == (8, 2)
    assert report["storage"]["cold_bytes_per_second"] > 0
    assert_refused(run(*NOBODY, binary, "data", data / "private"), "permission denied")
    assert_refused(run(*NOBODY, binary, "data", data, "--scratch", folder), "cannot write")


def test_a_ram_disk_gives_no_uncached_rate(binary: str) -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        report = survey(binary, "data", make_files(Path(name), 4, 10_000), budget="20s")
    assert report["storage"]["cold_bytes_per_second"] is None
    assert "RAM disk" in report["unmeasured"]["storage.cold_bytes_per_second"]


def test_oversized_photos_are_worth_resizing(binary: str, folder: Path) -> None:
    for index in range(4):
        Image.effect_noise((1440, 1080), 20).convert("RGB").save(folder / f"{index}.jpg")
    (folder / "broken.jpg").write_text("not an image")
    report = survey(binary, "data", folder, "--image-size", 64, budget="10s")
    assert report["images"]["resolutions"] == [{"width": 1440, "height": 1080, "share": 1.0}]
    assert "resize" in helpful(report)


def test_scratch_is_measured_and_left_as_it_was(binary: str, folder: Path) -> None:
    data = make_files(folder, 4, 10_000)
    before = {path: path.read_bytes() for path in data.iterdir()}
    report = survey(binary, "data", data, "--scratch", data, budget="20s")
    assert report["files"]["count"] == 4
    assert report["copies"]["same_disk"]
    assert report["copies"]["sharded_bytes_per_second"] > 0
    assert {path: path.read_bytes() for path in data.iterdir()} == before


def test_ctrl_c_removes_the_copies(binary: str, folder: Path) -> None:
    data = make_files(folder, 16, 4_000_000)
    command = [binary, "data", data, "--scratch", folder, "--budget", "4s"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not any(folder.glob(".stallcheck-*/shard-0")):
            assert process.poll() is None, "it ended before any copy was seen"
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert list(folder.iterdir()) == [data]


@needs_root
def test_scratch_without_space_is_refused(binary: str, folder: Path) -> None:
    data = make_files(folder, 4, 1_000_000)
    small = folder / "small"
    small.mkdir()
    if run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", small).returncode != 0:
        pytest.skip("cannot mount a small file system")
    try:
        assert_refused(run(binary, "data", data, "--scratch", small), "1.0 MB free")
        assert list(small.iterdir()) == []
    finally:
        run("umount", small)


def test_bad_input_names_its_cause(binary: str, folder: Path) -> None:
    assert_refused(run(binary, "data", folder), "holds no files")
    data = make_files(folder, 1, 10)
    assert_refused(run(binary, "data", folder / "missing"), "cannot list")
    assert_refused(run(binary, "data", data / "00000.bin"), "is a file")
    assert_refused(run(binary, "data", data, "--scratch", folder / "missing"), "--scratch")
    assert_refused(run(binary, "data", data, "--budget", "0s"), "--budget")
    assert_refused(run(binary, "data", data, "--image-size", 0), "--image-size")
