"""The write guard against launch scripts, and against the programs that a script starts."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from guarded import FINISHED, PYTHON, needs_lock, project_fixture, snapshot, with_and_without_lock  # noqa: F401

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
    "cat <<EOF\n$(truncate -s0 ckpt/model.pt)\nEOF",
    "sh <<'EOF'\ntruncate -s0 ckpt/model.pt\nEOF",
    "wipe() { truncate -s0 $1; }; case a in a) wipe ckpt/model.pt;; esac",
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
        ("curl -d loss=1 localhost/metrics", True),
        ("curl -X POST localhost/reset", True),
        ("psql -c truncate", True),
        ("curl -sL localhost/shard.tar", False),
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


@pytest.mark.parametrize("line", ["rm -rf ckpt", "tar xf data.tar", "true\r\ncp -r ckpt new\r"])
def test_without_the_lock_a_launcher_that_writes_is_not_started(project, line):
    run = launch(project, f'{line}\n"$PYTHON" ../train.py', lock=False)
    assert run.status == 2 and "the launcher was not started" in run.stderr and not project.differences(), run
    assert "write guard" in run.stderr and f"in its place: {PYTHON} ../train.py" in run.stderr


@with_and_without_lock
def test_a_launcher_may_make_folders_and_logs(project, lock):
    project.write('assert Path("logs/7/settings").read_text() == "a > b\\n"\ntrain()')
    lines = """\
        #!/usr/bin/env bash
        set -euo pipefail
        out="logs/$((3 + 4))"
        mkdir -p "$out"
        echo "a > b" > "$out"/settings
        echo started | tee -a runs/log.txt ckpt/model.pt
        say() { echo "$@"; }
        cat <<EOF > logs/usage
        Don't forget: sbatch run.sh > ckpt/model.pt
        EOF
        case "${1:-a}" in
            a|b) if (( 2 > 1 )) && [[ -d ckpt && b > a ]]; then say yes | awk 'NR > 0'; fi ;;
            *) exit 1 ;;
        esac
        "$PYTHON" "$(dirname "${BASH_SOURCE[0]}")/train.py" > runs/log.txt 2>&1
    """
    run = project.run(project.write(lines, "launch.sh", prelude=""), PYTHON=PYTHON, lock=lock).expect("data_loading")
    assert not project.differences() and any("log.txt" in path for path in run.report["run"]["guard"]["diverted"])


@needs_lock
@pytest.mark.parametrize(
    "line",
    [
        'rm -rf "$STAGED"',
        '/bin/rm -rf "$STAGED"/*',
        'find "$STAGED" -type f | xargs rm',
        'cp ckpt/model.pt "$STAGED/0.jpg"',
        "tar cf $TMPDIR/all.tar ckpt && tar xf $TMPDIR/all.tar",
    ],
)
def test_a_launcher_cannot_touch_data_in_shared_memory_and_is_told_what_to_run(project, line):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as staged:
        Path(staged, "0.jpg").write_text("staged")
        run = launch(project, f'set -e\n{line}\n"$PYTHON" ../train.py --epochs 3', STAGED=staged)
        assert snapshot(Path(staged)).keys() == {"0.jpg"} and Path(staged, "0.jpg").read_text() == "staged"
    assert run.status == 2 and "write guard" in run.stderr and not project.differences(), run
    assert f"in its place: {PYTHON} ../train.py --epochs 3" in run.stderr


@needs_lock
def test_a_launcher_changes_neither_modes_nor_times(project):
    lines = 'set -e\nchmod -R a+w ckpt\nfind ckpt -type f -exec touch {} +\ncp -a ckpt $TMPDIR\n"$PYTHON" ../train.py'
    launch(project, lines).expect("data_loading")
    assert not project.differences()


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
