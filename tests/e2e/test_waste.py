"""That the probe sees repeated, discarded and growing work. The rules' near misses are in tests/recordings/waste.rs."""

import pytest
from conftest import ROOT

# Runs the probe's comparison of a loader alone, on the functions and lines that it is given.
COMPARING = """
import random, types
import numpy as np
from stallcheck_probe import link
from stallcheck_probe.loaders.torch_source import TorchSource
from stallcheck_probe.waste import comparing

def compare(dataset, *names):
    source, sent = TorchSource(DataLoader(dataset, batch_size=8), None), []
    source.stock_iterator, link.send = True, lambda _, comparisons: sent.append(comparisons)
    comparing.dispatch.recent_draws = lambda _: [list(range(start, start + 8)) for start in range(0, 32, 8)]
    sites = [{"file": __file__, "function": name, "line": line} for name, line in names]
    order = {"scope": "loader", "sites": sites, "seconds": 60.0, "steps": 0}
    list(comparing.Comparing(order, types.SimpleNamespace(source=source, length=9), None, next, None).run())
    return sent[-1]

class Samples(torch.utils.data.Dataset):
    def __init__(self, make):
        self.make = make
    def __len__(self):
        return 32
    def __getitem__(self, index):
        return self.make(index)
"""


def compared(bench, source):
    prelude = (
        f"import sys, torch\nfrom torch.utils.data import DataLoader\nsys.path.append({str(ROOT / 'src/probe')!r})\n"
    )
    bench.with_probe(source, prelude=prelude + COMPARING)


def test_calls_are_compared_by_value_and_outputs_by_their_effect(bench):
    compared(
        bench,
        """
        def table(): return np.arange(100.0)
        def noise(): return np.random.rand(100)
        def of_sample(index): return np.arange(100.0) + index
        def flipped(values): return values * 2
        def status(): return True
        def everything(index):
            order = sorted(range(50), reverse=True)
            values = of_sample(index)
            status()
            return table() + noise() + flipped(values[::-1] if random.random() < 0.5 else values) + order[0]
        line = ("everything", everything.__code__.co_firstlineno + 1)
        names = [(each, None) for each in ("table", "noise", "of_sample", "flipped", "status")]
        constant, drawn, fixed, after_draw, flag, statement = compare(Samples(everything), *names, line)["calls"]
        for each in constant, statement:
            assert (each["inputs"], each["results"], each["per_batch"], each["unreadable"]) == (1, 1, 8, 0), each
        assert drawn["draws"] and drawn["conflicts"], drawn
        assert fixed["results"] == 32 and fixed["revisits"] >= 16 and not fixed["changed_on_revisit"], fixed
        assert after_draw["changed_on_revisit"] and not after_draw["draws"], after_draw
        assert flag["unreadable"], flag

        stored = np.random.rand(40, 10_000)
        def frame(index): return stored[index]
        def unused(make):
            before = stored.copy()
            (found,) = compare(Samples(make), ("frame", None))["outputs"]
            assert (stored == before).all()
            return found["unused"], found["in_slices"]
        assert unused(lambda i: [frame(i + k) for k in range(8)][0]) == (7 / 8, False)
        assert unused(lambda i: frame(i)[:1000].copy()) == (7 / 8, True)
        assert unused(lambda i: np.mean([frame(i + k) for k in range(8)])) == (0, False)

        class Counting(Samples):
            fetched = 0
            def __getitem__(self, index):
                self.fetched += 1
                return table()
        counting = Counting(None)
        assert not compare(counting, ("table", None))["calls"] and counting.fetched <= 2
        """,
    )


def test_a_constant_that_each_sample_works_out_again(bench):
    run = bench.script("""
        def vocabulary():
            rig.burn(8)
            return {"a": 1}
        class Texts(rig.Timed):
            def __getitem__(self, index):
                return torch.rand(4) * len(vocabulary())
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(Texts(), batch_size=4))
    """).expect("data_loading")
    assert next(iter(run.causes)) == "repeated_work", run
    assert run.causes["repeated_work"]["source"] == "return torch.rand(4) * len(vocabulary())", run
    assert run.verdict["by_hand"]["command"] == ["stallcheck", "verify", "--", "train.py"], run


@pytest.mark.slow
def test_a_graph_that_each_step_makes_longer(bench):
    run = bench.script("""
        learner, state = rig.Learner(rig.Sleeper(3)), torch.ones(4, requires_grad=True)
        for batch in DataLoader(rig.Timed(), batch_size=2):
            for _ in range(10):
                state = state + 1
            (learner.model(batch) + state).sum().backward(retain_graph=True)
            learner.optimizer.step()
    """).expect("compute")
    cause = run.causes["step_slows_down"]
    assert "each step adds 10." in cause["evidence"] and "detach" in cause["fix"], run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "noise", "update", "says"),
    [
        (12, 0, "", "only 12 different samples"),
        (100_000, 0, "", "the same samples in every epoch"),
        (12, 0.1, "", None),
        (12, 0, "encoder.head.bias.data += 0.001", None),
    ],
)
def test_a_frozen_encoder(bench, rows, noise, update, says):
    run = bench.script(f"""
        encoder, learner = rig.Sleeper(20).requires_grad_(False), rig.Learner(torch.nn.Linear(4, 4))
        loader = DataLoader(torch.rand({rows}, 4), batch_size=2, shuffle=True)
        while True:
            for batch in loader:
                learner.step(encoder(batch + {noise} * torch.rand(2, 4) if {noise} else batch))
                {update}
    """).expect("compute")
    assert run.report["run"]["model"]["name"] == "Linear", run
    assert says in run.causes["repeated_work"]["evidence"] if says else "repeated_work" not in run.causes, run


@pytest.mark.slow
def test_images_that_workers_decode_and_drop(bench):
    run = bench.script("""
        from PIL import Image
        def decode(index):
            rig.burn(2)
            return Image.new("L", (8, 8), index % 100)
        class Clips(rig.Timed):
            def __getitem__(self, index):
                frames = [decode(index + k) for k in range(10)]
                return torch.tensor(list(frames[0].tobytes()))
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(Clips(), batch_size=4, num_workers=1))
    """).expect("data_loading")
    assert "10 images for each sample, and about 9 of them" in run.causes["discarded_work"]["evidence"], run


@pytest.mark.slow
def test_an_evaluation_on_the_training_set(bench):
    run = bench.script("""
        learner, rows = rig.Learner(rig.Sleeper(10)), rig.Timed(length=40)
        @torch.no_grad()
        def evaluate():
            for batch in DataLoader(rows, batch_size=1):
                learner.model(batch)
        loader = DataLoader(rows, batch_size=2)
        while True:
            for batch in loader:
                learner.step(batch)
            evaluate()
    """).expect("compute")
    cause = run.causes["epoch_end_work"]
    assert "the training set" in cause["evidence"] and "save" not in cause["fix"], run


@pytest.mark.slow
def test_slow_rollouts_are_one_phase_and_do_not_hold_up_the_verdict(bench):
    run = bench.script("""
        class Simulator:
            def reset(self): pass
            def step(self, action):
                rig.nap(30)
                return torch.rand(1, 4)
        env, learner, seen = Simulator(), rig.Learner(rig.Sleeper(2)), torch.rand(1, 4)
        while True:
            rollout = []
            for _ in range(40):
                with torch.no_grad():
                    action = learner.model(seen)
                seen = env.step(action)
                rollout.append(seen)
            for _ in range(8):
                learner.step(torch.cat(rollout))
    """).expect("data_loading")
    assert "Every 8 batches, a rollout" in run.causes["loading_in_step"]["evidence"], run
    assert run.report["run"]["ending"]["seconds"] < 30, run


def test_a_dataset_that_follows_the_epoch_is_not_taken_to_repeat_itself(bench):
    compared(
        bench,
        """
        def rotate(index): return np.arange(100.0) + index
        class Seeded(Samples):
            def set_epoch(self, epoch): pass
        fixed, seeded = (compare(kind(rotate), ("rotate", None))["calls"][0] for kind in (Samples, Seeded))
        assert fixed["revisits"] >= 16 and not seeded["revisits"], (fixed, seeded)
        """,
    )


def test_the_rate_in_use_is_found_among_the_scripts_arguments(bench):
    run = bench.script("""
        import argparse, numpy
        args = argparse.Namespace(rate=16_000)
        def resample(wave, stride):
            rig.nap(10)
            return numpy.interp(numpy.arange(0, len(wave), stride), numpy.arange(len(wave)), wave)
        class Clips(rig.Timed):
            def __getitem__(self, index):
                stored, wave = 44_100, numpy.sin(numpy.arange(4410) * (index + 1))
                return torch.from_numpy(resample(wave, stored / args.rate)).float()
        rig.Learner(rig.Sleeper(5)).fit(DataLoader(Clips(), 4))
    """).expect("data_loading")
    assert "from 44.1 kHz to 16 kHz" in run.causes["slow_preprocessing"]["fix"], run
