"""Loops in which a step is not one fetch from one DataLoader."""

import pytest


def test_a_function_is_found_under_any_name_and_its_evaluation_is_periodic_work(bench):
    run = bench.script(
        """
        def make_source(delay):
            def get_batch(step):
                time.sleep(delay)
                return torch.ones(2, 4)
            return get_batch
        @torch.no_grad()
        def estimate_loss(model, source):
            for step in range(10):
                model(source(step))
        def train(source, learner, every=20, save_every=1_000_000):
            for step in range(10**9):
                learner.step(source(step))
                if step % every == 0:
                    estimate_loss(learner.model, source)
                if (step + 1) % save_every == 0:
                    torch.save(learner.model, "last.pt")
        train(make_source(0.04), rig.Learner(rig.Sleeper(10)))
        """
    ).expect("data_loading")
    assert run.report["run"]["loader"]["name"].endswith("get_batch") and run.verdict["grade"] == "staged"
    assert run.causes["epoch_end_work"]["evidence"].startswith("Every 20 batches, estimate_loss (train, train.py:17)")
    assert [caveat[:24] for caveat in run.verdict["caveats"]] == ["The times leave out save"]
    assert run.report["run"]["loader"]["passed_over"] == []


@pytest.mark.slow
def test_an_evaluation_in_the_step_that_is_traced_is_still_periodic_work(bench):
    run = bench.script("""
        @torch.no_grad()
        def evaluate(model):
            for _ in range(8):
                model(torch.ones(2, 4))
        learner = rig.Learner(rig.Sleeper(40))
        for step, batch in enumerate(DataLoader(rig.Timed(), 4), 1):
            learner.step(batch)
            if step % 2 == 0:
                evaluate(learner.model)
    """)
    assert run.causes["epoch_end_work"]["evidence"].startswith("Every 2 batches, evaluate"), run


def test_the_loader_alone_is_called_with_arguments_that_it_has_not_had(bench):
    bench.script("""
        seen = set()
        def load(start):
            assert start not in seen
            seen.add(start)
            time.sleep(0.05)
            return torch.ones(2, 4)
        learner = rig.Learner(rig.Sleeper(5))
        for start in range(10**9):
            learner.step(load(start))
    """).expect("data_loading")


@pytest.mark.slow
def test_a_generator_is_found_and_wrapped_in_a_second_start(bench):
    run = bench.script("""
        def batches():
            while True:
                time.sleep(0.05)
                yield torch.ones(2, 4)
        rig.Learner(rig.Sleeper(10)).fit(batches())
    """).expect("data_loading")
    assert run.report["run"]["loader"]["name"] == "batches" and run.seconds("cached_batch") < 0.03


@pytest.mark.parametrize(
    ("loop", "wait", "rows"),
    [
        ("for group in groups():\n    learner.step(torch.cat(group))", 0.08, 8),
        (
            "for group in groups():\n"
            "    for batch in group:\n"
            "        learner.model(batch).sum().backward()\n"
            "    learner.optimizer.step()",
            0.02,
            2,
        ),
        ("for group in groups():\n    for batch in torch.cat(group).split(1):\n        learner.step(batch)", 0.01, 1),
    ],
    ids=["rebatched", "accumulated", "split"],
)
@pytest.mark.first_case_is_quick
def test_times_are_for_the_batch_that_the_model_takes(bench, loop, wait, rows):
    start = (
        "learner, fetches = rig.Learner(rig.Sleeper(20)), iter(DataLoader(rig.Timed(sleep=10), batch_size=2))\n"
        "def groups():\n    while True:\n        yield [next(fetches) for _ in range(4)]\n"
    )
    run = bench.script(start + loop).expect("data_loading")
    assert run.report["run"]["loader"]["batch_size"] == rows
    assert 0.02 <= run.seconds("cached_batch") < 0.038 and wait <= run.seconds("loader_only") < 1.9 * wait


def test_a_queue_with_short_epochs_and_a_sentinel_is_replayed_and_its_thread_is_measured(bench):
    run = bench.script("""
        import queue, threading
        def produce(ready):
            for batch in DataLoader(rig.Timed(30, sleep=50)):
                ready.put(batch)
            ready.put(None)
        learner = rig.Learner(rig.Sleeper(10))
        while True:
            ready = queue.Queue(2)
            thread = threading.Thread(target=produce, args=(ready,))
            thread.start()
            while (batch := ready.get()) is not None:
                learner.step(batch)
                ready.task_done()
            thread.join()
    """).expect("data_loading")
    assert run.seconds("cached_batch") < 0.03 < 0.045 < run.seconds("full_step")
    assert "1 thread" in run.causes["too_few_workers"]["evidence"]


def test_a_new_iterator_for_each_step(bench):
    run = bench.script("""
        import gc
        loader = DataLoader(rig.Timed(), 2, num_workers=1, worker_init_fn=lambda _: time.sleep(0.1))
        learner = rig.Learner(rig.Sleeper(30))
        gc.disable()  # Or a collection could free what a cycle holds.
        while True:
            learner.step(next(iter(loader)))
            # A thread that is sampling the stack holds the iterator until it gets its next turn.
            for _ in range(2000):
                if not torch.multiprocessing.active_children():
                    break
                time.sleep(0.01)
            else:
                raise AssertionError("the probe keeps a dropped iterator alive")
    """).expect("data_loading")
    assert next(iter(run.causes)) == "loader_rebuilt" and run.causes["loader_rebuilt"]["place"]["line"] == 9
    assert run.seconds("cached_batch") < 0.09 < run.seconds("full_step")


def test_work_before_the_model_is_loading_only_if_it_makes_something(bench):
    run = bench.script("""
        def note(batch):
            time.sleep(0.04)
        def encode(batch):
            time.sleep(0.04)
            return batch + 1
        learner = rig.Learner(rig.Sleeper(10))
        for batch in DataLoader(rig.Timed(), batch_size=4):
            note(batch)
            learner.step(encode(batch))
    """).expect("compute")
    assert [run.causes[id]["place"]["function"] for id in ("loading_in_step", "host_overhead")] == ["encode", "note"]


def test_reinforcement_learning_gets_a_sampled_verdict_though_it_samples_a_buffer(bench):
    run = bench.script("""
        class Maze:
            def reset(self):
                return torch.ones(4)
            def step(self, action):
                time.sleep(0.06)
                return torch.ones(4), 1.0
        def sample(buffer):
            return torch.stack(buffer[-2:])
        maze, learner, buffer = Maze(), rig.Learner(rig.Sleeper(5)), [torch.ones(4)]
        while True:
            with torch.no_grad():
                action = learner.model(buffer[-1][None]).argmax()
            buffer.append(maze.step(action)[0])
            learner.step(sample(buffer))
    """).expect("data_loading")
    assert run.verdict["grade"] == "sampled" and run.seconds("cached_batch") is None
    assert list(run.causes) == ["loading_in_step"] and "environment" in run.causes["loading_in_step"]["evidence"]


@pytest.mark.parametrize("epochs", [2, 1])
def test_an_epoch_is_ended_early_only_if_another_follows(bench, epochs):
    run = bench.script(f"""
        def validate():
            time.sleep(1)
        learner, loader = rig.Learner(rig.Sleeper(10)), DataLoader(rig.Timed(), batch_size=4)
        for epoch in range({epochs}):
            for batch in loader:
                learner.step(batch)
            validate()
        torch.save(learner.model, "final.pt")
    """).expect("compute")
    assert ("No epoch ended" in " ".join(run.verdict["evidence"])) == (epochs == 1)
    assert ("Between two epochs the script takes 1." in " ".join(run.verdict["evidence"])) == (epochs == 2)
    assert run.report["run"]["guard"]["diverted"] == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("rig.Sleeper(1)(torch.ones(2, 4))", "never trained"),
        ("learner = rig.Learner(rig.Sleeper(1))\nfor _ in 'abc':\n    learner.step(torch.ones(2, 4))", "after 3 steps"),
    ],
)
@pytest.mark.first_case_is_quick
def test_a_script_that_hardly_trains_is_told_which(bench, source, expected):
    run = bench.script(source)
    assert run.status == 2 and expected in run.stderr, run


@pytest.mark.slow
def test_a_loop_over_no_data_is_named_by_its_line(bench):
    run = bench.script("while True: list(map(open, []))", "--budget", "5s")
    line = len((bench.folder / "train.py").read_text().splitlines())
    assert run.status == 2 and f"last at train.py:{line}. Check that its data" in run.stderr, run


@pytest.mark.slow
def test_an_endless_loaders_epochs_are_found_though_updates_do_not_fall_on_their_ends(bench):
    run = bench.script("""
        class Endless(DataLoader):
            def __len__(self):
                return 25
        class Forever:
            def __iter__(self):
                while True:
                    yield [0, 1]
        def validate():
            time.sleep(0.3)
        learner, batches = rig.Learner(rig.Sleeper(10)), iter(Endless(rig.Timed(), batch_sampler=Forever()))
        for step in range(1, 10**9):
            learner.model(next(batches)).sum().backward()
            if step % 7 == 0:
                learner.optimizer.step()
            for _ in range(step % 25 == 0):
                validate()
    """).expect("compute")
    assert run.causes["epoch_end_work"]["evidence"].startswith("Between epochs, validate"), run


@pytest.mark.slow
def test_a_rank_that_is_sent_its_batches_looks_for_no_source(bench):
    script = bench.write("""
        torch.distributed.init_process_group("gloo")
        learner, batches = rig.Learner(rig.Sleeper(10)), iter(DataLoader(rig.Timed(sleep=15), batch_size=4))
        def receive():
            batch = torch.empty(4, 4) if torch.distributed.get_rank() else next(batches)
            torch.distributed.broadcast(batch, 0)
            return batch
        while True:
            learner.step(receive())
    """)
    run = bench.run("--", "torchrun", "--standalone", "--nproc-per-node=2", script).expect("data_loading")
    assert run.report["run"]["ranks"] == 1


def test_work_in_the_loops_own_header_is_seen_between_epochs(bench):
    run = bench.script("""
        loader = DataLoader(torch.ones(1600, 4), 4)
        def resampled():
            time.sleep(3)
            return loader
        learner = rig.Learner(rig.Sleeper(10))
        while True:
            for batch in resampled():
                learner.step(batch)
    """)
    assert "resampled" in run.causes["epoch_end_work"]["evidence"], run
