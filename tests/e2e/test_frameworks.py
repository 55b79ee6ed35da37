"""The real libraries, the examples, and the checkpoints that they would have overwritten."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize(
    ("example", "old_checkpoints", "framework"),
    [
        ("plain_loop.py", ["last.pt"], None),
        ("lightning_module.py", ["last.ckpt", "epoch=0-step=100.ckpt"], "lightning"),
        ("transformers_trainer.py", ["checkpoint-2/a.bin", "checkpoint-4/a.bin"], "transformers"),
    ],
)
@pytest.mark.first_case_is_quick
def test_an_example_is_diagnosed_and_its_checkpoints_are_untouched(bench, example, old_checkpoints, framework):
    for name in old_checkpoints:
        (bench.folder / "checkpoints" / name).parent.mkdir(parents=True, exist_ok=True)
        (bench.folder / "checkpoints" / name).write_text(f"precious {name}")
    before = bench.files()
    run = bench.run(EXAMPLES / example).expect("data_loading")
    assert {name: data for name, data in bench.files().items() if name.startswith("checkpoints")} == before
    assert any("checkpoints" in path for path in run.report["run"]["guard"]["diverted"]), "it never tried to save"
    assert (run.report["run"]["software"]["framework"], run.report["run"]["loader"]["batch_size"]) == (framework, 8)
    assert run.causes["slow_preprocessing"]["place"]["function"] == "denoise"


@pytest.mark.slow
def test_the_handwritten_example(bench):
    run = bench.run(EXAMPLES / "handwritten_loader.py").expect("data_loading")
    assert "denoise" in run.causes["slow_preprocessing"]["evidence"]


LOOPS = {
    "accelerate": """
        from accelerate import Accelerator
        accelerator, model = Accelerator(), rig.Sleeper(10)
        loader = DataLoader(rig.Timed(48, sleep=15), batch_size=4)
        model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1e-3), loader)
        while True:
            for batch in loader:
                accelerator.backward(model(batch).mean())
                optimizer.step()
    """,
    "fastai": """
        from fastai.basics import DataLoaders, Learner, MSELossFlat
        class Pairs(rig.Timed):
            def __getitem__(self, index):
                return (super().__getitem__(index),) * 2
        loaders = DataLoaders.from_dsets(Pairs(2000, sleep=25), Pairs(8), bs=4, num_workers=1)
        Learner(loaders, rig.Sleeper(10), loss_func=MSELossFlat()).fit(100)
    """,
    "timm": """
        from PIL import Image
        from timm.data import create_loader
        class Pictures(rig.Timed):
            def __getitem__(self, index):
                time.sleep(0.025)
                return self.transform(Image.new("RGB", (40, 40))), 0
        options = {"num_workers": 1, "use_multi_epochs_loader": True, "device": torch.device("cpu")}
        loader, learner = create_loader(Pictures(80), 32, 4, is_training=True, **options), rig.Learner(rig.Sleeper(10))
        while True:
            for images, _ in loader:
                learner.step(images)
    """,
}


@pytest.mark.parametrize("framework", LOOPS)
@pytest.mark.slow
def test_a_frameworks_own_loader(bench, framework):
    run = bench.script(LOOPS[framework]).expect("data_loading")
    assert run.report["run"]["software"]["framework"] == framework
    assert run.seconds("loader_only") > 0.05 > run.seconds("cached_batch")


@pytest.mark.parametrize("interrupted", [False, True])
def test_nothing_is_saved_in_finally_on_a_signal_or_by_the_wrappers_next_line(bench, await_line, interrupted):
    bench.write("""
        import atexit, signal
        learner = rig.Learner(rig.Sleeper(10))
        def save(*_):
            torch.save(learner.model.state_dict(), "model.pt")
            os.system("touch handler-ran")
        signal.signal(signal.SIGTERM, save)
        signal.signal(signal.SIGINT, save)
        atexit.register(save)
        try:
            learner.fit(DataLoader(rig.Timed(sleep=15), batch_size=4, num_workers=1))
        finally:
            save()
    """)
    (bench.folder / "model.pt").write_text("precious")
    (bench.folder / "go.sh").write_text("trap 'rm model.pt' EXIT\npython train.py\nrm model.pt")
    before = bench.files()
    process = bench.start("--allow-program", "rm", "go.sh", STALLCHECK_NO_LANDLOCK="1")
    if interrupted:
        await_line(process, "cached batch")
        process.terminate()
    assert bench.finish(process).status == (130 if interrupted else 0)
    assert bench.files() == before


@pytest.mark.slow
def test_validation_does_not_feed_a_step_that_accumulates_over_the_whole_epoch(bench):
    run = bench.script("""
        learner, training, held_out = rig.Learner(rig.Sleeper(10)), *(DataLoader(rig.Timed(n)) for n in (6, 4))
        for epoch in range(10**6):
            for index, batch in enumerate(training):
                learner.model(batch).sum().backward()
                if index == 3:
                    learner.optimizer.step()
            with torch.no_grad():
                for batch in held_out:
                    learner.model(batch)
    """).expect("compute")
    loader = run.report["run"]["loader"]
    assert (loader["batches_per_epoch"], loader["companions"]) == (6, []), run


def test_a_slow_training_step_of_lightning_is_part_of_the_step(bench):
    run = bench.script("""
        import lightning
        class Classifier(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = torch.nn.Linear(4, 2)
            def training_step(self, batch, index):
                time.sleep(0.2 if index % 8 == 7 else 0.01)
                return self.net(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=1e-6)
        lightning.Trainer(max_epochs=100, devices=1).fit(Classifier(), DataLoader(torch.ones(100_000, 4), 4))
    """).expect("compute")
    assert "epoch_end_work" not in run.causes, run
    assert "Linear" in [row["name"] for row in run.report["model"]["modules"]]
