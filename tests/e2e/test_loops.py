"""Plain loops, in the shapes that people write them and the ways that they start them."""

import sys
import time

import pytest

SLOW_LOADER = "rig.Learner(rig.Sleeper(10)).fit(DataLoader(rig.Timed(sleep=15), batch_size=4))"
NO_TORCH = """
def load():
    time.sleep(0.04)
    return [1.0]
def main():
    while True:
        load()
        time.sleep(0.01)
if __name__ == "__main__":
    main()
"""


def test_a_loader_with_no_workers_is_the_bottleneck_and_each_stage_has_its_time(bench):
    run = bench.script(SLOW_LOADER).expect("data_loading")
    assert 0.06 < run.seconds("loader_only") < 0.15 and 0.01 < run.seconds("cached_batch") < 0.03
    assert run.seconds("full_step") > run.seconds("cached_batch") + 0.05
    assert "num_workers=" in run.causes["too_few_workers"]["fix"]
    assert run.stdout.startswith("Bottleneck: DATA LOADING") and "full step: " in run.stderr
    for parts in run.report["breakdown"].values():
        assert sum(part["share"] for part in parts) == pytest.approx(1)


def test_a_healthy_loop_gets_no_advice_and_the_training_loader_is_found_after_validation(bench):
    run = bench.script("""
        # On a busy machine it takes 15 ms to receive a batch from a worker.
        learner = rig.Learner(rig.Sleeper(300))
        for batch in DataLoader(rig.Timed(12, sleep=20), batch_size=2):
            learner.model(batch)
        learner.fit(DataLoader(rig.Timed(sleep=2), batch_size=4, num_workers=2, persistent_workers=True))
    """).expect("compute")
    assert run.causes == {}
    loader = run.report["run"]["loader"]
    assert (loader["batch_size"], loader["place"]["line"]) == (4, 8)
    assert loader["passed_over"] == ["DataLoader(Timed) at train.py:6"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.first_case_is_quick
def test_workers_that_are_not_forked_are_measured_too(bench, method):
    run = bench.script(f"""
        if __name__ == "__main__":
            data = rig.Timed(sleep=20)
            rig.Learner(rig.Sleeper(10)).fit(DataLoader(data, 4, num_workers=1, multiprocessing_context="{method}"))
    """).expect("data_loading")
    assert run.report["run"]["loader"]["start_method"] == method
    assert run.report["breakdown"]["loader"][0]["place"]["function"] == "nap"


@pytest.mark.slow
def test_an_endless_stream_with_one_shard_leaves_workers_idle(bench):
    run = bench.script("""
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                while torch.utils.data.get_worker_info().id == 0:
                    time.sleep(0.015)
                    yield torch.ones(4)
        rig.Learner(rig.Sleeper(10)).fit(DataLoader(Stream(), batch_size=4, num_workers=3))
    """).expect("data_loading")
    assert "Only 1 of the 3 workers" in run.causes["idle_workers"]["evidence"]
    assert "too_few_workers" not in run.causes and run.verdict["epoch_seconds"] is None


def test_a_loop_with_no_optimizer(bench):
    run = bench.script("""
        model = rig.Sleeper(50)
        with torch.no_grad():
            for batch in DataLoader(rig.Timed(), batch_size=4):
                model(batch)
    """).expect("compute")
    assert run.report["run"]["model"]["trains"] is False


def test_batches_of_every_kind_are_replayed_whole_and_edits_never_add_up(bench):
    bench.script("""
        import collections, dataclasses, random
        Pair = collections.namedtuple("Pair", "left right")
        @dataclasses.dataclass
        class Boxed:
            pair: Pair
        class Custom:
            def __init__(self):
                self.large = torch.ones(100_000)
        def collate(samples):
            time.sleep(0.05)
            ragged = [torch.ones(random.randint(1, 9)) for _ in samples]
            return {"x": torch.stack(samples), "ragged": ragged, "rest": (Boxed(Pair(torch.ones(2), "a")), Custom())}
        learner = rig.Learner(rig.Sleeper(10))
        for batch in DataLoader(rig.Timed(), batch_size=4, collate_fn=collate):
            boxed, custom = batch.pop("rest")
            for tensor in [batch["x"], batch["ragged"].pop(), boxed.pair.left, custom.large]:
                assert tensor.eq(1).all()
                tensor /= 255
            assert len(batch["ragged"]) == 3 and boxed.pair.right == "a"
            learner.step(batch["x"])
    """).expect("data_loading")


@pytest.mark.slow
def test_restarting_workers_in_short_epochs_is_spread_over_the_epoch(bench):
    run = bench.script("""
        loader = DataLoader(rig.Timed(40), 4, num_workers=1, worker_init_fn=lambda _: time.sleep(0.5))
        rig.Learner(rig.Sleeper(10)).fit(loader)
    """).expect("data_loading")
    assert next(iter(run.causes)) == "worker_startup" and "persistent_workers=True" in run.stdout
    assert 0.055 < run.seconds("full_step") < 0.15


def test_validation_between_epochs_is_found_even_if_no_window_reaches_it(bench):
    run = bench.script("""
        learner, loader = rig.Learner(rig.Sleeper(20)), DataLoader(rig.Timed(250), batch_size=1)
        while True:
            for batch in loader:
                learner.step(batch)
            time.sleep(2.5)
    """).expect("compute")
    assert "epoch_end_work" in run.causes


@pytest.mark.slow
def test_new_shapes_that_slow_the_step_are_not_blamed_on_the_loader(bench):
    run = bench.script("""
        import itertools
        sizes, tuned = itertools.count(4), set()
        learner = rig.Learner(rig.Sleeper(20))
        for batch in DataLoader(rig.Timed(), batch_size=2, collate_fn=lambda _: torch.ones(2, next(sizes))):
            if batch.shape not in tuned:
                tuned.add(batch.shape)
                time.sleep(0.08)
            learner.step(batch)
    """).expect("compute")
    assert next(iter(run.causes)) == "varying_shapes"


@pytest.mark.slow
def test_time_in_a_c_call_that_holds_the_gil_lands_on_its_line(bench):
    run = bench.script("""
        def log_metrics():
            sum(range(3_000_000))
            return 1
        learner = rig.Learner(rig.Sleeper(10))
        for batch in DataLoader(rig.Timed(), batch_size=4):
            learner.step(batch)
            log_metrics()
    """).expect("compute")
    place = run.causes["host_overhead"]["place"]
    assert (place["function"], place["line"], run.verdict["limited_by"]) == ("log_metrics", 5, "cpu")


def test_a_script_that_ends_early_keeps_what_was_measured(bench):
    run = bench.script("""
        learner = rig.Learner(rig.Sleeper(10))
        for batch in DataLoader(rig.Timed(12, sleep=100), batch_size=1):
            learner.step(batch)
    """)
    assert (run.status, run.verdict["bottleneck"]) == (2, "inconclusive"), run
    assert run.seconds("full_step") > 0.1 and run.seconds("loader_only") is None
    assert "give it more epochs" in run.stderr


@pytest.mark.slow
def test_a_long_wait_for_a_loader_hints_at_one_but_not_at_a_slow_start(bench, await_line):
    slow_start = "def build_index():\n    time.sleep(999)\nbuild_index()"
    starting = bench.start(bench.write(slow_start, "slow.py", prelude="import time\n"))
    await_line(starting, "starting")
    time.sleep(2)
    looping = bench.start(bench.write(NO_TORCH, prelude="import time\n"))
    await_line(looping, "add: --loader load")
    for process in (starting, looping):
        process.terminate()
        assert "--loader" not in bench.finish(process).stderr


@pytest.mark.parametrize(
    ("name", "batches"),
    [
        ("feed:stream", "feed.stream()"),
        ("feed:Feeder.next", "iter(feed.Feeder().next, 0)"),
        ("feed:Feeder", "feed.Feeder()"),
    ],
)
@pytest.mark.first_case_is_quick
def test_loader_names_a_generator_a_method_or_an_iterator_class(bench, name, batches):
    feed = """
        def stream():
            while True:
                yield Feeder().next()
        class Feeder:
            def next(self):
                time.sleep(0.05)
                return [1]
            __next__ = next
            def __iter__(self):
                return self
    """
    bench.write(feed, "feed.py", prelude="import time\n")
    script = bench.write(f"for batch in {batches}:\n    time.sleep(0.01)", prelude="import time, feed\n")
    assert bench.run("--loader", name, script).expect("data_loading").report["run"]["loader"]["name"] == name


@pytest.mark.parametrize(
    "command",
    [
        ["python", "-m", "train"],
        ["./console-script"],
        ["uv", "run", "--offline", "--no-project", "--python", sys.executable, "train.py"],
        ["sh", "-c", "python train.py; touch next-line"],
    ],
    ids=["module", "console script", "uv", "shell"],
)
@pytest.mark.first_case_is_quick
def test_ways_of_starting_a_script(bench, command):
    bench.write(NO_TORCH, prelude="import time\n")
    bench.write("from train import main\nmain()", "console-script", prelude=f"#!{sys.executable}\n")
    (bench.folder / "console-script").chmod(0o755)
    bench.run("--loader", "train:load", "--", *command).expect("data_loading")
    assert not (bench.folder / "next-line").exists()


def test_an_existing_sitecustomize_still_runs(bench):
    site = bench.folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text("import builtins\nbuiltins.customised = True")
    bench.plain("assert customised\n" + NO_TORCH, PYTHONPATH=str(site)).expect("data_loading")


def test_two_runs_at_once_do_not_meet(bench):
    script = bench.write(NO_TORCH, prelude="import time\n")
    first = bench.start("--loader", "load", script)
    bench.run("--loader", "load", script).expect("data_loading")
    assert bench.finish(first).status == 0


def test_a_gate_that_fails_exits_1_and_still_writes_the_report(bench):
    run = bench.plain(NO_TORCH, "--fail-on", "data-loading", "--budget", "4s")
    assert run.status == 1 and "the bottleneck is data loading" in run.stderr, run
    assert run.report["gates"][0]["outcome"] == "failed"
    assert run.report["stages"]["full_step"]["calibration_seconds"] > 0
