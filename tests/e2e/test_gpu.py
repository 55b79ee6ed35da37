"""NVML's readings and the probe's timing of a device with a queue, on the stand-in GPU."""

import pytest

ON_DEVICE = """
import on_device
learner = rig.Learner(on_device.Model(device={device}, host={host}, index={index}))
for batch in DataLoader(rig.Timed(sleep={sleep}), batch_size=1):
    learner.step(batch)
    {after}
"""


def loop(device, host=0, sleep=0, after="pass", index=0):
    return ON_DEVICE.format(device=device, host=host, sleep=sleep, after=after, index=index)


@pytest.mark.slow
def test_a_wait_that_the_device_works_through_is_no_stall(bench, gpu):
    gpu(power1=-3)
    run = bench.script(loop(device=80, sleep=40, index=1), STANDIN_GPUS="2").expect("compute")
    assert run.verdict["limited_by"] == "gpu" and "a faster one would help" in run.verdict["summary"]
    assert 0.075 < run.seconds("cached_batch") < 0.11 and run.verdict["stall_share"] < 0.1
    load = run.report["stages"]["full_step"]["load"]
    assert load["gpu_utilization"] > 0.8 and 3e8 < load["gpu_memory_bytes"] < 4e8
    assert list(run.causes) == ["no_mixed_precision"] and "bfloat16" in run.causes["no_mixed_precision"]["fix"]
    # Events on GPU 0, which is the current one, would show none of the model's time.
    assert {part["name"]: part["share"] for part in run.report["breakdown"]["step"]}["forward"] > 0.7
    assert "GPU power: this GPU or driver does not report it." in run.report["machine"]["unavailable"]
    assert "Memory use does not show" in " ".join(run.stdout.split())
    assert "a1a1-a1a1" not in bench.report.read_text()


def test_the_line_that_synchronises_is_not_blamed_for_the_devices_time(bench, gpu):
    gpu(throttle=0x20, clock=900)
    run = bench.script(loop(device=80, after="learner.model.weight.sum().item()"), STANDIN_MAJOR="6").expect("compute")
    largest = run.report["breakdown"]["step"][0]
    assert largest["name"] == "forward" and largest["share"] > 0.7
    # It was never seen to run faster, so nothing says what it would gain.
    assert list(run.causes) == ["gpu_throttled"] and run.causes["gpu_throttled"]["speedup"] is None


@pytest.mark.slow
def test_a_starved_device_and_a_gpu_that_is_lost_mid_run(bench, gpu, await_line):
    process = bench.start(bench.write(loop(device=20, sleep=80)))
    await_line(process, "loader only")
    gpu(lost=1)
    run = bench.finish(process).expect("data_loading")
    assert run.verdict["summary"].startswith("The GPU waits") and 0.6 < run.verdict["stall_share"] < 0.85
    assert run.report["stages"]["full_step"]["load"]["gpu_utilization"] < 0.4
    assert any("the GPU was lost" in gap for gap in run.report["machine"]["unavailable"])


@pytest.mark.slow
def test_a_launch_bound_step_does_not_sell_a_gpu(bench, gpu):
    run = bench.script(loop(device=8, host=40)).expect("compute")
    assert run.verdict["limited_by"] == "cpu" and list(run.causes) == ["small_batches"]
    assert {row["id"]: row["speedup"] for row in run.report["what_would_help"]}["faster_gpu"] < 1.2


def test_a_model_left_on_the_cpu_is_never_silent(bench, gpu):
    run = bench.script("rig.Learner(rig.Sleeper(50)).fit(DataLoader(rig.Timed()))").expect("compute")
    assert next(iter(run.causes)) == "not_on_gpu" and "Stand-in RTX" in run.stdout


BUSY = {"utilization": 70, "processes": 1, "memory": 10**9}
TWO = {"STANDIN_GPUS": "2"}
FIRST_OF_TWO = {**TWO, "CUDA_VISIBLE_DEVICES": "0"}


@pytest.mark.parametrize(
    ("readings", "flags", "environment", "refused"),
    [
        pytest.param(BUSY, [], {}, True, id="a-job"),
        pytest.param({**BUSY, "processes": 0}, [], {}, True, id="a-job-outside-the-container"),
        pytest.param(BUSY, ["--share-gpu"], {}, False, id="shared"),
        pytest.param({"utilization": 100, "memory": 0}, [], {}, False, id="ecc-scrubbing"),
        pytest.param({"utilization": 25, "windows": 9, "memory": 10**9}, [], {}, False, id="desktop"),
        pytest.param({"utilization": 25, "windows": 9, "processes": 1}, [], {}, True, id="a-job-beside-the-desktop"),
        pytest.param(BUSY, [], TWO, False, id="another-card-is-free"),
        pytest.param(BUSY, [], FIRST_OF_TWO, True, id="the-busy-card-is-chosen"),
        pytest.param({**BUSY, "older": 1}, [], FIRST_OF_TWO, False, id="other-numbering"),
    ],
)
def test_a_gpu_that_another_job_uses_is_refused_before_the_start(bench, gpu, readings, flags, environment, refused):
    gpu(**readings)
    run = bench.plain("sys.exit('the script started')", *flags, **environment)
    assert ("--share-gpu" in run.stderr, "the script started" in run.stderr) == (refused, not refused), run
    assert run.status == 2


def test_a_script_that_takes_the_busy_one_of_two_gpus_is_stopped(bench, gpu):
    gpu(**BUSY)
    run = bench.script(loop(device=20), **TWO)
    assert run.status == 2 and "another job is working on GPU 0" in run.stderr, run


def test_the_probes_own_waits_are_no_overhead_and_tensors_keep_their_type(bench, gpu):
    # A group of batches is fetched ahead of each update, as by Trainer. Without events, the waits time the parts.
    source = """
        import itertools, on_device
        from torchvision import tv_tensors
        torch.cuda.Event = None
        learner, batches = rig.Learner(on_device.Model(device=30)), iter(DataLoader(rig.Timed()))
        while True:
            for batch in list(itertools.islice(batches, 8)):
                assert type(tv_tensors.Mask(batch).to("cpu")) is tv_tensors.Mask
                learner.model(batch).sum().backward()
            learner.optimizer.step()
    """
    run = bench.script(source).expect("compute")
    assert {part["name"]: part["share"] for part in run.report["breakdown"]["step"]}["forward"] > 0.6
    assert "host_overhead" not in run.causes


@pytest.mark.parametrize("events", ["torch.cuda.Event", "None"])
@pytest.mark.first_case_is_quick
def test_an_update_after_many_accumulated_batches_gets_its_true_share_and_the_step_its_lines(bench, gpu, events):
    source = f"""
        import on_device
        torch.cuda.Event = {events}
        learner = rig.Learner(on_device.Model(device=20))
        learner.optimizer.register_step_pre_hook(lambda *_: on_device.launch(32 * 20))
        for number, batch in enumerate(DataLoader(rig.Timed()), 1):
            learner.model(batch).sum().backward()
            if number % 64 == 0:
                learner.optimizer.step()
    """
    run = bench.script(source).expect("compute")
    update = next(part for part in run.report["breakdown"]["step"] if part["name"] == "optimizer")
    forward = run.report["breakdown"]["step"][0]
    # One whole update is timed, and the lines come from samples of another.
    assert 0.23 < update["share"] < 0.43 and forward["place"], run


@pytest.mark.slow
def test_short_epochs_keep_their_gpu_reading(bench, gpu):
    source = """
        import on_device
        learner = rig.Learner(on_device.Model(device=40))
        learner.fit(DataLoader(rig.Timed(10, cpu=50), num_workers=1, prefetch_factor=4))
    """
    run = bench.script(source, "--budget", "30s")
    assert run.report["stages"]["cached_batch"]["load"]["gpu_utilization"] > 0.6, run


@pytest.mark.slow
def test_offloaded_weights_are_not_a_model_left_on_the_cpu(bench, gpu):
    source = loop(device=40).replace("host=0", "offloaded=True")
    run = bench.script(source).expect("compute")
    assert "not_on_gpu" not in run.causes and run.verdict["limited_by"] == "gpu"


@pytest.mark.parametrize("holds_data", [True, False])
@pytest.mark.slow
def test_workers_are_not_advised_for_data_on_the_gpu(bench, gpu, holds_data):
    source = f"""
        import on_device
        data = rig.Timed(1000, sleep=60)
        data.rows = torch.ones(1000 if {holds_data} else 3, 4).cuda()
        loader = DataLoader(data, collate_fn=lambda rows: torch.stack(rows).cuda())
        rig.Learner(on_device.Model(device=10)).fit(loader)
    """
    advice = bench.script(source).expect("data_loading").causes.get("too_few_workers")
    assert advice is None if holds_data else advice["fix"].startswith("First move .to(device)")
