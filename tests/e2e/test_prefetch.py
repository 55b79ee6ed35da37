"""The file that `fix` adds for a hand-written loader, on its own."""

import shutil
import subprocess
import sys

from conftest import ROOT

PRELUDE = """\
import os, random, signal, sys, time, numpy, prefetch
def load(index):
    assert index != 7, "a broken file"
    return index, random.random(), numpy.random.rand()
def epoch(indices, **options):
    return prefetch.ahead(indices, lambda index: prefetch.call(load, index), **options)
"""


def run(bench, source):
    shutil.copy(ROOT / "src/probe/stallcheck_probe/supplied/prefetch.py", bench.folder)
    words = [sys.executable, bench.write(source, prelude=PRELUDE)]
    return subprocess.run(words, cwd=bench.folder, env=bench.environment, stdout=subprocess.PIPE, text=True)


def test_batches_keep_their_order_and_draw_anew_from_the_scripts_seeds(bench):
    source = """
        random.seed(0), numpy.random.seed(0)
        batches = [loaded(load, n) for _ in range(2) for n, loaded in epoch(range(7), workers={})]
        assert [batch[0] for batch in batches] == 2 * list(range(7))
        assert len({{value for batch in batches for value in batch[1:]}}) == 28
        assert random.random() == random.Random(0).random()
        print(batches)
    """
    one, three = (run(bench, source.format(workers)) for workers in (1, 3))
    assert one.returncode == 0 and one.stdout == three.stdout


def test_an_error_comes_with_its_batch_and_not_for_one_that_is_skipped(bench):
    source = """
        for in_threads in False, True:
            batches = epoch(range(20), workers=2, in_threads=in_threads)
            assert len([loaded(load, index) for index, loaded in batches if index != 7]) == 19
        for index, loaded in epoch(range(20), workers=2):
            print(loaded(load, index)[0], end="")
    """
    done = run(bench, source)
    assert (done.returncode, done.stdout) == (1, "0123456")


def test_workers_end_with_a_killed_script_and_never_run_its_signal_handlers(bench):
    source = """
        signal.signal(signal.SIGUSR1, lambda *_: print("saved", flush=True))
        os.setpgrp()
        for index, loaded in epoch(range(7), workers=3):
            loaded(load, index)
            if index == 5:
                os.killpg(0, signal.SIGUSR1)
                os.kill(os.getpid(), signal.SIGKILL)
    """
    assert run(bench, source).stdout == "saved\n" and not bench.survivors(patience=10)


def test_a_generator_in_the_background_gives_all_of_its_batches(bench):
    source = "assert list(prefetch.in_background(lambda count: iter([None, *range(count)]))(3)) == [None, 0, 1, 2]"
    assert run(bench, source).returncode == 0


def test_a_call_that_was_foreseen_wrongly_or_not_at_all_is_made_on_the_spot(bench):
    source = """
        order = [0, 1, 2, 3]
        for step, loaded in prefetch.ahead(range(9), lambda step: prefetch.call(load, order[step]), workers=2):
            if step == len(order):
                break
            print(loaded(load, order[step])[0], end="")
            if step == 1:
                order.reverse()
    """
    done = run(bench, source)
    assert (done.returncode, done.stdout) == (0, "0110")


def test_a_call_that_comes_twice_or_late_is_made_on_the_spot(bench):
    source = """
        assert all(loaded(load, n) != loaded(load, n) for n, loaded in epoch(range(4), workers=1))
        assert [loaded(load, n)[0] for n, loaded in list(epoch(range(7), workers=1))] == list(range(7))
    """
    assert run(bench, source).returncode == 0


def test_a_prefetched_script_can_be_diagnosed(bench):
    shutil.copy(ROOT / "src/probe/stallcheck_probe/supplied/prefetch.py", bench.folder)
    bench.script("""
        import prefetch
        def load(index):
            return torch.ones(4, 4)
        learner = rig.Learner(rig.Sleeper(30))
        while True:
            for index, loaded in prefetch.ahead(range(40), lambda index: prefetch.call(load, index), workers=1):
                learner.step(loaded(load, index))
    """).expect("compute")
