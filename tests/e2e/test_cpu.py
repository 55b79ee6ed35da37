"""Causes that need the machine's cores to themselves, and the portable sampler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CORES = sorted(os.sched_getaffinity(0))
TWO_CORES = ["taskset", "-c", ",".join(map(str, CORES[:2]))]
CPU_BOUND = "rig.Learner(rig.Sleeper(10)).fit(DataLoader(rig.Timed(cpu=20), batch_size=4, num_workers=2))"


@pytest.mark.alone
@pytest.mark.slow
def test_narrowed_affinity_is_a_limit_and_more_workers_are_not_advised(bench):
    run = bench.script(CPU_BOUND, under=["taskset", "-c", CORES[0]]).expect("data_loading")
    assert "affinity" in run.causes["cpu_limit"]["evidence"] and "too_few_workers" not in run.causes
    assert len(run.report["stages"]["full_step"]["load"]["worker_cpu_cores"]) == 2


@pytest.fixture
def under_quota(bench):
    """The words that run a command in a control group with 0.7 cores."""
    first_version = Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists()
    group = Path("/sys/fs/cgroup", "cpu" if first_version else "", f"stallcheck-test-{os.getpid()}")
    try:
        group.mkdir()
        (group / ("cpu.cfs_quota_us" if first_version else "cpu.max")).write_text("70000")
    except OSError:
        pytest.skip("needs root, and a cgroup with the CPU controller")
    yield ["sh", "-c", 'echo $$ >"$0"/cgroup.procs && exec "$@"', str(group)]
    bench.survivors(patience=15)
    group.rmdir()


def test_watch_reads_the_quota_of_its_target_and_not_its_own(bench, under_quota):
    idle = ["sh", "-c", "echo started; exec sleep 60"]
    jobs = [subprocess.Popen([*under, *idle], stdout=subprocess.PIPE) for under in (under_quota, [])]
    try:
        assert all(job.stdout.readline() for job in jobs)
        confined = bench.run(jobs[0].pid, "--budget", "1s", command="watch")
        free = bench.run(jobs[1].pid, "--budget", "1s", command="watch", under=under_quota)
    finally:
        for job in jobs:
            job.kill()
            job.wait()
    assert confined.report["machine"]["quota_cores"] == 0.7 != free.report["machine"]["quota_cores"]


@pytest.mark.alone
def test_a_cpu_quota_is_a_limit_and_not_a_slow_disk(bench, under_quota):
    run = bench.script(CPU_BOUND, under=under_quota)
    assert "quota allows only 0.7 cores" in run.expect("data_loading").causes["cpu_limit"]["evidence"]


@pytest.mark.alone
def test_workers_that_take_the_steps_core_are_found_although_the_loop_never_waits(bench):
    source = """
        class Busy(rig.Sleeper):
            def forward(self, x):
                rig.burn(60)
                return super().forward(x)
        rig.Learner(Busy(0)).fit(DataLoader(rig.Timed(cpu=50), num_workers=2))
    """
    run = bench.script(source, under=["taskset", "-c", CORES[0]]).expect("data_loading")
    assert "take CPU cores" in run.causes["cpu_contention"]["evidence"] and "too_few_workers" not in run.causes


@pytest.mark.alone
@pytest.mark.slow
def test_thread_pools_inside_workers(bench):
    source = """
        import hashlib
        from concurrent.futures import ThreadPoolExecutor
        block = bytes(4_000_000)
        class Pooled(rig.Timed):
            def __getitem__(self, index):
                with ThreadPoolExecutor(7) as pool:
                    pool.map(hashlib.md5, [block] * 7)
                    hashlib.md5(block)
                return torch.ones(4)
        rig.Learner(rig.Sleeper(10)).fit(DataLoader(Pooled(), batch_size=2, num_workers=3))
    """
    assert "thread_oversubscription" in bench.script(source, under=TWO_CORES).expect("data_loading").causes


@pytest.mark.alone
def test_a_busy_neighbour_is_named_and_the_portable_sampler_does_not_mistake_it_for_a_disk(bench):
    spin = ["taskset", "-c", str(CORES[0]), sys.executable, "-c", "while True: pass"]
    source = """
        def load():
            open(__file__).read()
            sum(range(2_000_000))
            return [1]
        while True:
            load()
            time.sleep(0.005)
    """
    neighbours = [subprocess.Popen(spin) for _ in range(2)]
    # Busier than those, but on a core that the script may not use.
    bystanders = [subprocess.Popen([*spin[:2], str(core), *spin[3:]]) for core in CORES[1:2]]
    try:
        run = bench.plain(source, under=spin[:3]).expect("data_loading")
        bench.plain(source, under=spin[:3], STALLCHECK_SAMPLER="portable").expect("data_loading")
    finally:
        for process in neighbours + bystanders:
            process.kill()
            process.wait()
    assert any(f"pid {neighbour.pid}" in run.causes["cpu_contention"]["evidence"] for neighbour in neighbours)


@pytest.mark.alone
@pytest.mark.slow
def test_large_photos_are_oversized_for_the_stock_recipe_with_the_portable_sampler(bench, photos):
    flags = ["--engine", "python", "--model", "squeezenet1_1", "--image-size", 32, "--batch-size", 4, "--workers", 0]
    environment = {"STALLCHECK_SAMPLER": "portable", "OMP_NUM_THREADS": "1"}
    run = bench.run("--data", photos((2400, 1800), 40), *flags, **environment).expect("data_loading")
    assert "2400x1800 on disk and 32x32" in run.causes["oversized_images"]["evidence"]
    assert (
        run.report["run"]["engine"] == "python" and run.report["stages"]["full_step"]["load"]["run_queue_share"] is None
    )
    assert "in stallcheck's tuned loader" in run.report["answers"][0]["answer"]


def test_the_portable_sampler_keeps_the_samples_in_which_the_model_waits(bench):
    source = "rig.Learner(rig.Sleeper(40)).fit(DataLoader(rig.Timed()))"
    run = bench.script(source, STALLCHECK_SAMPLER="portable").expect("compute")
    assert run.report["breakdown"]["step"][0]["name"] == "forward" and run.report["breakdown"]["step"][0]["share"] > 0.7
    assert "host_overhead" not in run.causes
