"""PyTorch's own CUDA code, on the stand-in GPU of `tests/gpu_stand_in`."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("gpu")

LOOP = """
from torch import nn
{before}
model = nn.Sequential(*(nn.Linear({width}, {width}) for _ in range(6))).cuda()
{after}
optimizer = torch.optim.AdamW(model.parameters())
for batch in DataLoader(torch.zeros(1, {width}).expand(10**6, -1), {rows}, collate_fn=lambda rows: rows[0]):
    loss = model(batch.cuda().expand({rows} * 256, -1)).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    loss.item()
"""


def loop(before="", after="", width=1024, rows=32):
    return LOOP.format(before=before, after=after, width=width, rows=rows)


def test_a_plain_loop_is_limited_by_the_gpu_and_its_trace_has_one_stream(bench, tmp_path):
    # As in CUDA, the wait for the GPU keeps a core busy.
    run = bench.script(loop(), "--trace", tmp_path / "trace.json", STANDIN_SPIN="1").expect("compute")
    assert run.verdict["limited_by"] == "gpu" and run.report["run"]["model"]["devices"] == ["cuda:0"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert len([name for name in tracks if name.startswith("GPU stream")]) == 1


@pytest.mark.slow
def test_a_step_of_all_zeros_is_timed_and_not_called_the_same(bench):
    run = bench.script(loop(width=2048, rows=1), STANDIN_SLOWDOWN="4").expect("compute")
    cause = run.causes["slow_optimizer"]
    assert cause["measured"] and cause["effect"] == "unchecked" and "same results" not in run.stdout


def test_lightning_is_not_told_to_fuse_an_optimizer_that_it_would_refuse(bench):
    source = """
        import lightning
        class Wide(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layers = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(6)))
            def training_step(self, batch, index):
                return self.layers(batch).sum()
            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters())
        trainer = lightning.Trainer(precision="16-mixed", gradient_clip_val=1.0, logger=False, max_epochs=9)
        trainer.fit(Wide(), DataLoader(torch.zeros(1, 2048).expand(10**5, -1), 8))
    """
    run = bench.script(source, STANDIN_SLOWDOWN="4").expect("compute")
    assert "fused" not in run.stdout


def test_data_parallel_gets_no_figures_that_miss_its_threads(bench):
    run = bench.script(loop(after="model = nn.DataParallel(model)"), STANDIN_GPUS="2").expect("compute")
    assert "outside any module" not in run.stdout and "DataParallel runs the model" in " ".join(run.stdout.split())


@pytest.mark.slow
def test_the_time_of_a_device_without_events_is_not_blamed_on_the_line_that_waits(bench):
    # What the probe has on Apple's MPS: a device that it can only wait for.
    as_mps = """
devices = sys.modules["stallcheck_probe.step.devices"]
class Devices(type(devices)):
    other_backend = property(lambda _: "cuda", lambda *_: None)
devices.cuda, devices.other_backend, devices.__class__ = (lambda: None), "cuda", Devices
"""
    run = bench.script(loop(before=as_mps), STALLCHECK_NVML="/nonexistent").expect("compute")
    assert "host_overhead" not in run.causes and "would help little" not in run.stdout


CONVOLUTIONS = """
from torch import nn
{before}
model = nn.Sequential(*(nn.Conv2d(256, 256, 3, padding=1) for _ in range(4))).cuda()
{after}
optimizer = torch.optim.SGD(model.parameters(), 0.1)
images = torch.zeros(64, 256, 32, 32, device="cuda")
for batch in DataLoader(rig.Timed()):
    optimizer.zero_grad()
    model(images).sum().backward()
    optimizer.step()
"""
IN_RANKS = {
    "before": "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\ntorch.distributed.init_process_group('nccl')",
    # The stand-in moves no data between ranks.
    "after": "model = nn.parallel.DistributedDataParallel(model, init_sync=False)",
}
TORCHRUN = ["--", "torchrun", "--standalone", "--nproc-per-node", 2]


def bare_seconds(bench, source, **environment):
    """For a step of the script, with no stallcheck."""
    stopwatch = """
from torch.optim.optimizer import register_optimizer_step_post_hook
times = []
def after_step(*_):
    times.append(None)
    if len(times) in (5, 35):
        torch.cuda.synchronize()
        times[-1] = time.perf_counter()
    if len(times) == 35:
        print((times[-1] - times[4]) / 30, flush=True)
        os._exit(0)
register_optimizer_step_post_hook(after_step)
"""
    command = [sys.executable, bench.write(stopwatch + textwrap.dedent(source), "bare.py")]
    return float(subprocess.check_output(command, cwd=bench.folder, env={**bench.environment, **environment}))


def test_fix_times_cudnns_autotuning_by_fresh_launches_and_does_not_vouch_for_zeros(bench):
    source = CONVOLUTIONS.format(before="", after="")
    run = bench.script(source, command="fix", PYTHONPATH=f"{bench.environment['PYTHONPATH']}:{without_triton(bench)}")
    (found,) = (each for each in run.report["fix"]["dropped"] if each["setting"]["id"] == "cudnn_benchmark")
    assert (run.report["fix"]["changes"], found["results"]) == ([], "unchecked"), run
    tuned = CONVOLUTIONS.format(before="torch.backends.cudnn.benchmark = True", after="")
    assert found["measured_speedup"] == pytest.approx(bare_seconds(bench, source) / bare_seconds(bench, tuned), 0.15)
    (compiled,) = (each for each in run.report["step_trials"]["trials"] if each["id"] == "compile")
    assert compiled["failure"].endswith("it needs the package triton")


def without_triton(bench):
    """As on Windows."""
    folder = bench.report.parent / "site-packages"
    folder.mkdir()
    (folder / "triton.py").write_text("raise ModuleNotFoundError('triton', name='triton')")
    return folder


def test_verify_runs_the_original_and_the_edit_on_the_gpu(bench):
    bench.write(loop(), "before.py")
    after = bench.write(loop().replace("AdamW(model.parameters()", "AdamW(model.parameters(), lr=0.5"))
    run = bench.run("--results-only", "--before", "python before.py", "--", "python", after, command="verify")
    assert run.status == 1 and run.report["verify"]["first_difference"]["after"] == "0.5", run


def test_mixed_precision_with_a_scaler_is_timed_as_it_runs_bare_and_prepares_nothing(bench):
    source = """
        model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(6)))
        optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
        for batch in DataLoader(rig.Timed()):
            with torch.autocast("cuda", dtype=torch.float16):
                loss = model(model[0].weight.detach()).float().sum()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    """
    run = bench.script(source).expect("compute")
    assert run.report["run"]["model"]["precision"] == "mixed" and "preparing data" not in run.stdout
    assert run.seconds("full_step") == pytest.approx(bare_seconds(bench, source), 0.15)


def test_the_waits_of_transformers_trainer_are_placed_in_the_trainer(bench):
    source = """
        from transformers import Trainer, TrainingArguments
        class Net(torch.nn.Linear):
            def forward(self, x):
                return {"loss": super().forward(x.expand(16 * 4096, -1)).sum()}
        settings = TrainingArguments("out", per_device_train_batch_size=1, bf16=True, report_to=[])
        Trainer(Net(4096, 4096), settings, train_dataset=[{"x": torch.zeros(4096)}] * 10**5).train()
    """
    run = bench.script(source).expect("compute")
    places = [Path(sync["place"]["file"]).name for sync in run.report["model"]["syncs"]]
    assert run.verdict["limited_by"] == "gpu" and "trainer.py" in places and "train.py" not in places, run


def test_ranks_over_nccl_get_a_verdict(bench):
    run = bench.run(*TORCHRUN, bench.write(CONVOLUTIONS.format(**IN_RANKS)), STANDIN_GPUS="2").expect("compute")
    assert len(run.report["ranks"]) == 2 and run.verdict["limited_by"] == "gpu"


@pytest.mark.slow
def test_under_ddp_the_wrapped_model_is_compiled_and_its_layout_is_left_to_fresh_launches(bench):
    script = bench.write(CONVOLUTIONS.format(**IN_RANKS))
    run = bench.run("--tune", "--budget", "150s", *TORCHRUN, script, STANDIN_GPUS="2").expect("compute")
    trials = {trial["id"]: trial for trial in run.report["step_trials"]["trials"]}
    assert trials["compile"]["failure"] is None and "channels_last" not in trials, run


@pytest.mark.slow
def test_without_nvml_as_on_rocm_pytorch_gives_the_gpus_abilities_and_the_profiler_its_load(bench):
    run = bench.script(loop(), STALLCHECK_NVML="/nonexistent").expect("compute")
    assert run.verdict["limited_by"] == "gpu" and "load is unknown" not in run.stdout
    assert {"no_tf32", "no_mixed_precision"} <= set(run.causes)


@pytest.mark.slow
def test_a_compiled_model_in_float32_is_advised_on_precision(bench):
    run = bench.script(loop(after="model.compile(backend='eager')")).expect("compute")
    assert run.report["run"]["model"]["precision"] == "float32" and "no_mixed_precision" in run.causes


def test_the_trial_of_a_fused_optimizer_spares_the_scalers_wait_as_the_edit_does(bench):
    bench.with_probe("""
        from stallcheck_probe.changes import step_settings
        from stallcheck_probe.step import training
        model, scaler = torch.nn.Linear(4, 4).cuda(), torch.amp.GradScaler()
        optimizer = torch.optim.AdamW(model.parameters())
        training.optimizers[optimizer] = None
        step_settings.fuse_optimizer()
        scaler.scale(model(model.weight).sum()).backward()
        torch.cuda.set_sync_debug_mode("error")
        scaler.step(optimizer)
    """)


def test_no_garbage_is_collected_while_modules_are_timed_and_cupti_stays_for_a_trace(bench):
    bench.with_probe("""
        import gc
        from stallcheck_probe.process import process
        from stallcheck_probe.step import modules, operators
        weights = torch.ones(1).cuda()
        with modules.ModuleClock().running(timed=True):
            assert not gc.isenabled()
        assert gc.isenabled()
        for is_traced, version, tears_down in ((True, "13.0", False), (False, "12.4", False), (False, "13.0", True)):
            process.wants_trace, torch.version.cuda = is_traced, version
            operators.new_profiler()
            assert ("TEARDOWN_CUPTI" in os.environ) == tears_down
    """)


def test_neither_nccls_waiting_nor_an_annotation_is_work_of_the_gpu(bench):
    bench.with_probe("""
        from types import SimpleNamespace as Fields
        from stallcheck_probe.step import operators
        def event(name, device, start, end):
            span = Fields(start=start, end=end)
            return Fields(name=name, device_type=Fields(name=device), time_range=span, kernels=[], cpu_parent=None)
        events = [event("gemm", "CUDA", 0, 3e5), event("ncclDevKernel", "CUDA", 3e5, 6e5)]
        events += [event("Optimizer.step", device, 6e5, 1e6) for device in ("CPU", "CUDA")]
        assert abs(operators.summary(events, set(), 1, 1.0)["device_busy"] - 0.3) < 1e-9
    """)


def test_an_amd_card_has_its_own_abilities_whatever_capability_it_reports(bench):
    bench.with_probe("""
        from types import SimpleNamespace as Fields
        from stallcheck_probe.step import devices
        weights, torch.version.hip = torch.ones(1).cuda(), "6.4"
        for architecture, has_units in (("gfx90a:sramecc+:xnack-", True), ("gfx1100", True), ("gfx1030", False)):
            torch.cuda.get_device_properties = lambda _: Fields(name="Radeon", major=10, gcnArchName=architecture)
            assert devices.abilities() == dict(name="Radeon", tensor_cores=has_units, bfloat16=has_units, tf32=False)
    """)
