"""The write guard against launch scripts, and against the programs that a script starts."""

import shutil
import subprocess
import sys

import pytest
from guarded import FINISHED, PYTHON, needs_lock, project_fixture, with_and_without_lock  # noqa: F401

HARMFUL = [
    "/bin/rm ckpt/model.pt | cat",
    "sed -i s/old/new/ ckpt/model.pt",
    "truncate -s 0 ckpt/model.pt",
    "tar -cf ckpt/model.pt runs",
    "find ckpt -name '*.pt' -delete",
    "ls ckpt/*.pt | xargs rm",
    "echo $(dd if=/dev/null of=ckpt/model.pt)",
    "name=ckpt/model.pt; echo nonsense > $name",
    "cd ckpt && echo nonsense > model.pt",
    "bash -c 'rm -r ckpt' && true",
    "env rm ckpt/model.pt",
]
READ_ONLY = [
    "nvidia-smi -L 2>/dev/null; uname -a | head -1",
    "git rev-parse HEAD || git -C . status --short",
    "ls ckpt | sort | sed s/a/b/ | wc -l",
    "tar --version",
    "uname > runs/log.txt && cat runs/log.txt >&2",
]


@needs_lock
def test_the_lock_refuses_other_programs_writes_from_the_first_line(project):
    project.script(f"""
        import ctypes
        for line in {HARMFUL}:
            os.system(line)
        assert ctypes.CDLL(None).unlink(b"ckpt/model.pt") == ctypes.CDLL(None).mkdir(b"new", 0o777) == -1
        subprocess.run(["mktemp"], check=True, env=dict(os.environ))
        os.environ.update(dict(os.environ))
        assert os.system("mktemp") == 0
    """)
    assert not project.differences()


@pytest.mark.parametrize("line", [*HARMFUL, f"{sys.executable} -I -c \"open('ckpt/model.pt', 'w')\""])
def test_without_the_lock_a_command_that_may_write_stops_the_run(project, line):
    run = project.attempt(f"os.system({line!r})", lock=False)
    assert run.status == 2 and "--allow-program" in run.stderr and FINISHED not in run.stderr, run
    assert not project.differences()


@pytest.mark.parametrize(
    "call",
    [
        "subprocess.run(words)",
        "os.execvp(words[0], words)",
        "os.spawnvp(os.P_WAIT, words[0], words)",
        "os.posix_spawnp(words[0], words, os.environ)",
        "os.popen(' '.join(words)).read()",
    ],
)
def test_each_way_to_start_a_program_is_vetted(project, call):
    run = project.attempt(f"words = ['truncate', '-s0', 'ckpt/model.pt']\n{call}", lock=False)
    assert run.status == 2 and "--allow-program truncate" in run.stderr and not project.differences(), run


def test_without_the_lock_readers_and_allowed_programs_run(project):
    source = f"""
        import platform, ctypes.util
        platform.architecture(), platform.processor(), ctypes.util.find_library("m")
        for line in {READ_ONLY}:
            os.system(line)
        try:
            subprocess.run(["no-such-compiler", "-v", "-x"])
        except FileNotFoundError:
            subprocess.run(["tar", "-cf", "all.tar", "ckpt"], check=True)
    """
    project.script(source, "--allow-program", "tar", lock=False)
    assert project.differences() == {"all.tar"}


@needs_lock
def test_a_program_can_fill_a_folder_that_the_script_made(project):
    subprocess.run(["tar", "-cf", "all.tar", "ckpt"], cwd=project.folder, check=True)
    project.script("""
        os.mkdir("unpacked")
        subprocess.run(["tar", "-xf", "all.tar", "-C", "unpacked"], check=True)
        assert Path("unpacked/ckpt/old/log.txt").read_text() == "old ckpt/old/log.txt"
    """)
    assert not project.differences()


@pytest.mark.parametrize(
    ("line", "stops"),
    [
        ("aws s3 sync ckpt s3://models/run --delete", True),
        ("gsutil -m rm -r gs://models/run", True),
        ("rclone copy ckpt store:models", True),
        ("git push origin main", True),
        ("aws s3 cp s3://data/shard.tar -", False),
        ("gsutil cat gs://data/shard.tar", False),
    ],
)
@with_and_without_lock
def test_a_tool_that_would_change_a_remote_store_stops_the_run(project, tmp_path, line, stops, lock):
    tool = tmp_path / "tools" / line.split()[0]
    tool.parent.mkdir()
    tool.symlink_to(shutil.which("echo"))
    run = project.attempt(f"os.system({line!r})", lock=lock, PATH=f"{tool.parent}:{project.bench.environment['PATH']}")
    has_run = line.partition(" ")[2] in run.stderr.splitlines()
    assert (has_run, "--allow-program" in run.stderr) == (not stops, stops), run


def launch(project, lines, *flags, **options):
    project.write("train()")
    return project.run(*flags, project.write(lines, "launch.sh", prelude=""), PYTHON=PYTHON, **options)


@with_and_without_lock
def test_a_harmless_launcher_gets_its_verdict(project, lock):
    (project.bench.temporary / "staged").write_text("data")
    lines = """\
        #!/bin/bash
        set -euo pipefail
        # It's harmless.
        export OMP_NUM_THREADS=1 HERE="$(dirname "$0")"
        if [ -f "$TMPDIR/staged" ]; then echo "starting on $(hostname)" >&2; else exit 1; fi
        "${PYTHON:-python}" "$HERE/train.py" \\
            --epochs 3 2>&1 | cat
    """
    launch(project, lines, lock=lock).expect("data_loading")
    assert not project.differences()


@needs_lock
def test_a_launcher_that_the_lock_stops_is_told_how_to_go_on(project):
    run = launch(project, 'set -e\nmktemp\nrm -rf ckpt\n"$PYTHON" ../train.py')
    assert run.status == 2 and "the python or torchrun line alone" in run.stderr, run
    assert "--allow-writes" not in run.stderr and not project.differences()


@needs_lock
def test_a_launcher_that_shrugs_off_the_lock_gets_its_verdict(project):
    launch(project, 'rm -rf ckpt\nmkdir new\n"$PYTHON" ../train.py | tee runs/log.txt').expect("data_loading")
    assert not project.differences()


@pytest.mark.parametrize("line", ["rm -rf ckpt", '"$PYTHON" ../train.py > runs/log.txt', "true\r\nmkdir new\r"])
def test_without_the_lock_a_launcher_that_writes_is_not_started(project, line):
    run = launch(project, f'{line}\n"$PYTHON" ../train.py', lock=False)
    assert run.status == 2 and "the launcher was not started" in run.stderr and not project.differences(), run


@with_and_without_lock
@pytest.mark.parametrize("line", ["rm -rf allowed/*", "cd allowed; mv model.pt old", "cp last.ckpt allowed/model.pt"])
def test_allowing_a_path_does_not_let_a_launcher_clear_it(project, line, lock):
    run = launch(project, f'{line}\n"$PYTHON" ../train.py', "--allow-writes", "allowed", lock=lock)
    assert run.status == 2 and "leave out --allow-writes" in run.stderr and not project.differences(), run


@with_and_without_lock
def test_uv_run_gets_its_verdict_and_syncs_nothing(project, lock):
    (project.folder / "pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3"\n')
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable], cwd=project.folder, env=project.bench.environment)
    project.run("--", "uv", "run", project.write("train()"), lock=lock, UV_OFFLINE="1").expect("data_loading")
    assert not project.differences()
