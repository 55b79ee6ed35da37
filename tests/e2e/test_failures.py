"""Scripts and machines that go wrong. The bench itself checks that no process and no file outlives a run."""

import json
import os
import signal
import subprocess

import pytest

LOOP = """
def load():
    time.sleep(0.04)
    return [1]
for step in range(10**9):
    load()
    time.sleep(0.01)
    if step == {at}:
        {fault}
"""
WITH_WORKERS = "rig.Learner(rig.Sleeper(10)).fit(DataLoader(rig.Timed(sleep=30), batch_size=4, num_workers=2))"


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("raise ValueError('loss is NaN')", "ValueError: loss is NaN"),
        ("os.kill(os.getpid(), 9)", "most likely for lack of memory"),
        ("input('Go on?')", "asked for input on stdin"),
        ("sys.exit(3)", "sys.exit(3)"),
        ("time.sleep(999)", "took no batch for"),
    ],
)
def test_a_failure_names_its_stage_and_cause_and_keeps_finished_stages(bench, fault, expected):
    run = bench.plain(LOOP.format(at=45, fault=f"print('last words'); {fault}"), "--budget", "9s")
    assert run.status == 2 and expected in run.stderr and "| last words" in run.stderr, run
    assert any(f"during {stage}" in run.stderr for stage in ("full step", "cached batch"))
    assert run.seconds("full_step") > 0.04 and run.report["run"]["ending"]["status"] == "broke_off"


def test_a_failure_before_the_first_batch_leaves_an_older_report_alone(bench):
    (bench.folder / "old.md").write_text("yesterday's")
    run = bench.plain("import no_such_module", "--markdown", "old.md")
    assert run.status == 2 and "No module named 'no_such_module'" in run.stderr and "during start-up" in run.stderr
    assert (bench.folder / "old.md").read_text() == "yesterday's"


def test_a_flood_of_output_with_escapes_neither_blocks_nor_reaches_the_terminal(bench):
    run = bench.plain(LOOP.format(at=20, fault="print('\\x1b]0;x\\x07\\x1b[2J' * 2_000_000); 1 / 0"))
    assert "ZeroDivisionError" in run.stderr and len(run.stderr) < 20_000
    assert not {"\x1b", "\x07"} & set(run.stdout + run.stderr)


def test_show_output_streams_it(bench):
    run = bench.plain(LOOP.format(at=5, fault="print('epoch 1')"), "--show-output").expect("data_loading")
    assert "epoch 1\n" in run.stderr and "epoch 1" not in run.stdout


def test_an_error_in_a_worker_is_the_scripts(bench):
    run = bench.script("""
        class Broken(rig.Timed):
            def __getitem__(self, index):
                return torch.ones(4) if index < 40 else open("missing.jpg")
        rig.Learner(rig.Sleeper(10)).fit(DataLoader(Broken(), batch_size=4, num_workers=1))
    """)
    assert run.status == 2 and "the script failed" in run.stderr and "missing.jpg" in run.stderr.splitlines()[-1], run


def test_a_fault_in_the_probe_is_not_blamed_on_the_script(bench):
    fault = "sys.modules['stallcheck_probe.loop.window'].Window.count = None"
    run = bench.plain(LOOP.format(at=10, fault=fault))
    assert run.status == 2 and "a fault in stallcheck, not in your script" in run.stderr, run


@pytest.mark.parametrize(
    "command", ["python -I train.py", "sh -c python\t-I\ttrain.py", "env -u PYTHONPATH python train.py"]
)
def test_a_python_that_skips_the_probe_is_stopped(bench, command):
    bench.write("import time\ntime.sleep(30)\nopen('model.pt', 'w')", prelude="")
    run = bench.run("--", *command.split(" "))
    assert run.status == 2 and "probe" in run.stderr and not (bench.folder / "model.pt").exists(), run


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_stallcheck(bench, await_line, sent):
    process = bench.start(bench.write(WITH_WORKERS))
    await_line(process, "cached batch")
    assert len(bench.survivors()) >= 5
    process.send_signal(sent)
    run = bench.finish(process)
    assert bench.survivors(patience=15) == []
    if sent == signal.SIGINT:
        assert run.status == 130 and run.seconds("full_step") > 0.03


def test_a_closed_stdout_still_gets_the_files_written(bench):
    process = bench.start("--loader", "load", bench.write(LOOP.format(at=-1, fault="pass"), prelude="import time\n"))
    process.stdout.close()
    assert process.wait(timeout=120) == 0 and "panicked" not in process.stderr.read()
    assert json.loads(bench.report.read_text())["verdict"]["bottleneck"] == "data_loading"


def on_mount(options, folder):
    if os.geteuid() or subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("needs root, to mount")
    return ["unshare", "-m", "sh", "-c", f'mount -t tmpfs -o {options} none "$0" && exec "$@"', folder]


@pytest.mark.parametrize("options", ["ro", "noexec"])
def test_a_temporary_folder_that_is_read_only_or_noexec(bench, options):
    bench.plain(LOOP.format(at=-1, fault="pass"), under=on_mount(options, bench.temporary)).expect("data_loading")


def test_a_full_temporary_folder_is_refused_at_once(bench):
    run = bench.plain(LOOP.format(at=-1, fault="pass"), under=on_mount("size=16k", bench.temporary))
    assert run.status == 2 and "set TMPDIR" in run.stderr, run


def test_a_full_disk_under_one_form_loses_no_other(bench):
    (bench.folder / "full").mkdir()
    run = bench.plain(LOOP.format(at=-1, fault="pass"), "--html", "full/r.html", under=on_mount("size=4k", "full"))
    assert run.status == 2 and "cannot write full/r.html" in run.stderr, run
    assert run.stdout.startswith("Bottleneck") and run.verdict["bottleneck"] == "data_loading"


@pytest.mark.calm
def test_a_small_dev_shm_is_named_and_not_tuned_into(bench):
    source = "rig.Learner(rig.Sleeper(10)).fit(DataLoader(rig.Timed(sleep=25, values=250_000), batch_size=4))"
    run = bench.script(source, "--tune", under=on_mount("size=12m", "/dev/shm")).expect("data_loading")
    assert "--shm-size" in run.causes["shared_memory_limit"]["fix"] and "too_few_workers" not in run.causes
    trials = run.report["tuning"]["trials"]
    assert trials and all("/dev/shm" in trial["failure"] for trial in trials)
