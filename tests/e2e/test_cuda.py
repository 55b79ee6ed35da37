"""PyTorch's own CUDA code, on the stand-in GPU of `tests/gpu_stand_in`."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("cuda")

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
    run = bench.script(loop(), "--trace", tmp_path / "trace.json").expect("compute")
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


@pytest.mark.slow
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
