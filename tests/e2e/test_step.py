"""The inside of the step, and trials on it, with real PyTorch. Every planted fault is many times the noise."""

import json
import textwrap

import pytest

BUDGET = ["--budget", "40s"]


def trial(run, change):
    found = [row for rows in ("trials", "lower_precision") for row in run.report["step_trials"][rows]]
    return next(row for row in found if row["id"] == change)


def line_of(bench, words):
    lines = (bench.folder / "train.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if words in line)


def test_the_step_is_split_by_module_and_a_loop_in_one_is_named(bench):
    source = """
        class RowByRow(torch.nn.Module):
            def forward(self, x):
                return torch.stack([row / row.norm() for row in x])
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.wide, self.rows = torch.nn.Linear(4, 16), RowByRow()
            def forward(self, batch):
                return self.rows(self.wide(batch.repeat(500, 1)))
        torch.set_num_threads(1)
        rig.Learner(Net()).fit(DataLoader(rig.Timed()))
    """
    run = bench.script(source, *BUDGET).expect("compute")
    model = run.report["model"]
    rows = {row["name"]: row for row in model["modules"]}
    assert model["modules"][0]["name"] == "RowByRow" and rows["RowByRow"]["backward_seconds"] > 0
    assert rows["RowByRow"]["place"]["line"] == line_of(bench, "def forward(self, x)")
    assert rows["RowByRow"]["place"]["file"].endswith("train.py")
    assert rows["Linear"]["within"] == "Net" and rows["Linear"]["place"]["line"] == line_of(bench, "self.wide(batch")
    in_modules = sum(row["forward_seconds"] + row["backward_seconds"] for row in rows.values())
    whole = in_modules + model["optimizer_seconds"] + model["rest_seconds"]
    assert in_modules / whole == pytest.approx(sum(row["share"] for row in rows.values()), abs=0.001)
    # One product forward, and one for the weights' gradient.
    assert model["arithmetic"]["flops_per_step"] == 2 * (2 * 500 * 4 * 16)
    assert "RowByRow" in run.causes["slow_module"]["evidence"] and "loop" in run.causes["slow_module"]["fix"]


@pytest.mark.parametrize("passed", ["closure", "closure=closure"])
def test_what_runs_in_a_closure_is_not_the_optimizers_time(bench, passed):
    source = f"""
        import time
        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters())
        def closure():
            model(batch).sum().backward()
            time.sleep(0.1)
        for batch in DataLoader(torch.rand(100_000, 4)):
            optimizer.step({passed})
    """
    model = bench.script(source, *BUDGET).expect("compute").report["model"]
    assert model["rest_seconds"] > 4 * model["optimizer_seconds"] > 0


def test_a_change_that_raises_is_undone_a_sleeping_module_is_not_slow_and_the_trace_follows(bench, tmp_path):
    source = """
        class Flat(rig.Sleeper):
            def forward(self, ids):
                return super().forward(ids.view(-1, 256))
        rows = [torch.cat([torch.arange(1, 21), torch.zeros(236).long()])] * 100_000
        rig.Learner(Flat(250)).fit(DataLoader(rows, 4, num_workers=1))
    """
    run = bench.script(source, *BUDGET, "--trace", tmp_path / "trace.json").expect("compute")
    assert run.report["model"]["modules"][0]["name"] == "Flat" and "slow_module" not in run.causes
    assert trial(run, "trim_padding")["failure"].startswith("not applicable: RuntimeError: shape"), run
    assert run.causes["padding_waste"]["fix"] == "" and run.report["run"]["ending"]["status"] == "complete"

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    bars = [(lanes[event["tid"]], event) for event in events if event["ph"] == "X"]
    steps = [bar for lane, bar in bars if lane == "steps"]
    began, ended = min(bar["ts"] for bar in steps), max(bar["ts"] + bar["dur"] for bar in steps)
    during = {(lane.split()[0], bar["name"]) for lane, bar in bars if began <= bar["ts"] <= ended}
    assert {("loader", "fetch"), ("worker", "make a batch"), ("thread", "aten::addmm")} <= during
    assert len(steps) >= 3 and (tmp_path / "trace.json").stat().st_size < 20e6


def test_a_change_that_alters_the_result_is_rejected_and_one_that_does_not_is_measured(bench):
    # Clipping takes in the gradients of the body, which is not trained, so freezing it changes the update.
    source = """
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.head = torch.nn.Embedding(32, 4), torch.nn.Linear(4, 1)
            def forward(self, ids):
                rig.nap(0.3 * ids.shape[1])
                return self.head((self.body(ids) * (ids > 0)[..., None]).sum(1))
        torch.manual_seed(0)
        torch.set_num_threads(1)
        net = Net()
        net.body.weight.data *= 0.01
        optimizer = rig.Descent(net.head.parameters())
        for ids in DataLoader([torch.cat([torch.arange(1, 21), torch.zeros(236).long()])] * 100_000, 4):
            net.zero_grad()
            (100 * net(ids)).mean().backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 10.0)
            optimizer.step()
    """
    run = bench.script(source, *BUDGET).expect("compute")
    assert "it changed the loss by" in trial(run, "freeze_unheld")["failure"] and "unused_gradients" not in run.causes
    assert trial(run, "trim_padding")["failure"] is None and trial(run, "trim_padding")["step_speedup"] > 1
    assert "256 long, and its longest sequence 20" in run.causes["padding_waste"]["evidence"]


def test_an_optimizer_is_fused_beside_others_that_cannot_be(bench):
    source = """
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.users, self.items = torch.nn.Embedding(8, 4, sparse=True), torch.nn.Embedding(1_000_000, 4)
                self.phase, self.head = torch.nn.Parameter(torch.ones(4, dtype=torch.cfloat)), torch.nn.Linear(4, 1)
            def forward(self, ids):
                return self.head(((self.users(ids) + self.items(ids)) * self.phase).real)
        torch.set_num_threads(1)
        net = Net()
        optimizers = [
            torch.optim.SGD(net.users.parameters(), 1e-3),
            torch.optim.Adam([net.phase]),
            torch.optim.Adam(net.head.parameters()),
            torch.optim.AdamW(net.items.parameters()),
        ]
        for ids in DataLoader(torch.randint(8, (1_000_000,)), 4):
            net.zero_grad()
            net(ids).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
    """
    run = bench.script(source, *BUDGET).expect("compute")
    assert trial(run, "fused_optimizer")["failure"] is None, run
    assert f"train.py:{line_of(bench, 'AdamW')})" in run.causes["slow_optimizer"]["fix"]


def test_each_wait_for_the_device_is_counted_at_its_line(bench, gpu):
    source = """
        import on_device
        learner = rig.Learner(on_device.Model(device=5, host=40))
        for batch in DataLoader(rig.Timed()):
            learner.step(batch)
            for _ in range(8):
                learner.model.weight[0, 0].item()
            torch.cuda.synchronize()
    """
    run = bench.script(source).expect("compute")
    model = run.report["model"]
    assert [sync["per_step"] for sync in model["syncs"]] == [8, 1] and model["device_idle_share"] > 0.5
    assert model["syncs"][1]["place"]["line"] == line_of(bench, "synchronize")
    assert run.causes["frequent_sync"]["place"] == model["syncs"][0]["place"]


NETWORK = textwrap.dedent("""
    from torch import nn
    class Net(nn.Sequential):
        def forward(self, x):
            return super().forward(x).{flatten}(len(x), -1)
    torch.set_num_threads(1)
    net = Net(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.Dropout(0.2), nn.ReLU(), nn.Conv2d(32, 8, 3))
    optimizer = torch.optim.AdamW(net.parameters())
    for step, x in enumerate(DataLoader([torch.rand(3, 48, 48)] * 10**6, 16)):
        (net(x) - 1).square().mean().backward()
        if step % {accumulated} == 0:
            optimizer.step()
            optimizer.zero_grad()
""")


@pytest.mark.slow
def test_rounding_passes_the_check_with_dropout_accumulation_and_a_bias_before_a_batch_norm(bench):
    source = NETWORK.format(flatten="reshape", accumulated=3)
    run = bench.script(source, "--tune", TORCHDYNAMO_DISABLE="1").expect("compute")
    assert [trial(run, change)["failure"] for change in ("fused_optimizer", "channels_last", "autocast")] == [None] * 3
    assert "compiled none" in trial(run, "compile")["failure"]


@pytest.mark.slow
def test_the_model_is_compiled_after_a_layout_that_it_cannot_take(bench):
    run = bench.script(NETWORK.format(flatten="view", accumulated=1), "--tune", "--budget", "300s").expect("compute")
    assert "view size" in trial(run, "channels_last")["failure"] and "memory_layout" not in run.causes
    assert trial(run, "compile")["failure"] is None and trial(run, "compile")["compile_seconds"] > 0


@pytest.mark.slow
def test_anomaly_detection_and_gradients_for_nothing_are_tried_without_tuning(bench):
    source = """
        torch.set_num_threads(1)
        torch.autograd.set_detect_anomaly(True)
        net = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(100)))
        learner = rig.Learner(net)
        learner.optimizer = rig.Descent(net[-1].parameters())
        learner.fit(DataLoader(rig.Timed()))
    """
    run = bench.script(source).expect("compute")
    assert list(run.causes)[:2] == ["debug_mode", "unused_gradients"], run
    assert run.causes["debug_mode"]["place"]["line"] == line_of(bench, "set_detect_anomaly")
    assert all(run.causes[cause]["measured"] for cause in ("debug_mode", "unused_gradients"))
    assert "(in Linear [0], Linear [1]" in run.causes["unused_gradients"]["evidence"]


def test_a_trial_works_on_a_loop_that_fetches_between_forward_and_backward(bench):
    source = """
        def get_batch():
            return torch.randn(4, 4)
        class Checked(rig.Sleeper):
            def forward(self, x):
                rig.nap(60 * torch.is_anomaly_enabled())
                return self.head(super().forward(x))
        torch.autograd.set_detect_anomaly(True)
        model = Checked(20)
        optimizer, batch = rig.Descent(model.parameters(), 0.01), get_batch()
        while True:
            for _ in range(2):
                loss = model(batch).square().mean()
                batch = get_batch()
                loss.backward()
            optimizer.step()
    """
    run = bench.script(source).expect("compute")
    trial = run.report["step_trials"]["trials"][0]
    assert run.report["run"]["loader"]["kind"] == "custom" and (trial["failure"], trial["wins"]) == (None, True), repr(
        run
    )
