"""The real nvml-wrapper on a fake libnvidia-ml, and the probe's timing on a fake device with a queue."""

import pytest

ON_DEVICE = """
import fake_device
fake_device.install({indices})
learner = rig.Learner(fake_device.Model(device={device}, host={host}))
for batch in DataLoader(rig.Timed(sleep={sleep}), batch_size=1):
    learner.step(batch)
    {after}
"""


def on_device(device, host=0, sleep=0, after="pass", indices=(0,)):
    return ON_DEVICE.format(device=device, host=host, sleep=sleep, after=after, indices=indices)


def test_a_wait_that_the_device_works_through_is_no_stall(bench, gpu):
    gpu(count=2, major1=8, power1=-3)
    run = bench.script(on_device(device=80, sleep=40, indices=(1,)), *gpu.flags).expect("compute")
    assert run.verdict["limited_by"] == "gpu" and "a faster one would help" in run.verdict["summary"]
    assert 0.075 < run.seconds("cached_batch") < 0.11 and run.verdict["stall_share"] < 0.1
    load = run.report["stages"]["full_step"]["load"]
    assert load["gpu_utilization"] > 0.8 and load["gpu_memory_bytes"] == 1_600_000_000
    assert list(run.causes) == ["no_mixed_precision"]
    assert "GPU power: this GPU or driver does not report it." in run.report["machine"]["unavailable"]
    assert "Memory in use is not work done" in " ".join(run.stdout.split())
    assert "aaaa-bbbb" not in bench.report.read_text()


def test_the_line_that_synchronises_is_not_blamed_for_the_devices_time(bench, gpu):
    gpu(throttle=0x20, clock=900)
    run = bench.script(on_device(device=80, after="fake_device.synchronize()"), *gpu.flags).expect("compute")
    largest = run.report["breakdown"]["step"][0]
    assert largest["name"] == "forward" and largest["share"] > 0.7
    assert list(run.causes) == ["gpu_throttled"] and "900 of its 1800 MHz" in run.causes["gpu_throttled"]["evidence"]


def test_a_starved_device_and_a_gpu_that_is_lost_mid_run(bench, gpu, await_line):
    process = bench.start(*gpu.flags, bench.write(on_device(device=20, sleep=80)))
    await_line(process, "loader only")
    gpu(lost=1)
    run = bench.finish(process).expect("data_loading")
    assert run.verdict["summary"].startswith("The GPU waits") and 0.6 < run.verdict["stall_share"] < 0.85
    assert run.report["stages"]["full_step"]["load"]["gpu_utilization"] < 0.4
    assert any("the GPU was lost" in gap for gap in run.report["machine"]["unavailable"])


def test_a_launch_bound_step_does_not_sell_a_gpu(bench, gpu):
    run = bench.script(on_device(device=8, host=40), *gpu.flags).expect("compute")
    assert run.verdict["limited_by"] == "cpu" and list(run.causes) == ["small_batches"]
    assert {row["id"]: row["speedup"] for row in run.report["what_would_help"]}["faster_gpu"] < 1.2


def test_a_model_left_on_the_cpu_is_never_silent(bench, gpu):
    run = bench.script("rig.Learner(rig.Sleeper(50)).fit(DataLoader(rig.Timed()))").expect("compute")
    assert next(iter(run.causes)) == "not_on_gpu" and "Fake RTX" in run.stdout


@pytest.mark.parametrize(
    ("flags", "environment", "refused"),
    [([], {}, True), (["--share-gpu"], {}, False), ([], {"CUDA_VISIBLE_DEVICES": "1"}, False)],
)
def test_a_gpu_that_another_job_uses_is_refused_before_the_script_starts(bench, gpu, flags, environment, refused):
    gpu(count=2, utilization=70, processes=1)
    run = bench.plain("sys.exit('the script started')", *flags, **environment)
    assert ("--share-gpu" in run.stderr, "the script started" in run.stderr) == (refused, not refused), run
    assert run.status == 2
