"""Parts of the probe, called directly, in states that no script on this machine can bring about."""

import os
import platform
import re
import subprocess
import sys

import pytest
from conftest import ROOT


def test_no_variable_of_another_thread_is_read_in_a_free_threaded_python(bench):
    source = """
        from stallcheck_probe import frames
        from stallcheck_probe.step import call_path
        class Running:
            f_code = (lambda self: None).__code__.replace(co_name="step")
            @property
            def f_locals(self):
                looks.append(1)
                return {}
        forward = Running()
        forward.f_code = Running.f_code.replace(co_name="forward")
        for has_gil in (True, False):
            looks, sys._is_gil_enabled = [], lambda: has_gil
            with frames.OfAnotherThread():
                frames.function_name(forward), call_path.CallPath().role([Running()])
            assert len(looks) == 2 * has_gil
    """
    bench.with_probe(source, prelude="import sys\n")


def test_a_rank_whose_gpu_has_work_queued_waits_for_the_others(bench, gpu):
    bench.with_probe("""
        import itertools, threading, on_device
        from stallcheck_probe import heartbeat
        from stallcheck_probe.process import process
        torch.empty(1, device="cuda")
        process.world_size, heartbeat._EVERY = 2, 0
        def waits():
            return list(itertools.islice(heartbeat._heartbeats(0), 2))[-1]["waits_for_others"]
        assert not waits()
        on_device.launch(1e6)
        assert waits()
        os._exit(0)
    """)


def test_a_function_that_waits_for_workers_to_start_is_not_taken_for_the_loader(bench):
    bench.with_probe("""
        import threading
        from stallcheck_probe.loaders import discovery
        def suspects_during(function):
            suspects = discovery._Suspects()
            function(lambda: discovery._look(threading.get_ident(), suspects))
            return [each["name"] for each in suspects.ranked()]
        def make_batch(look):
            look()
        def train(look):
            class Slow(list):
                def __iter__(self):
                    look()
                    return iter([[0]])
            iter(DataLoader([0], batch_sampler=Slow()))
        assert "make_batch" in suspects_during(make_batch) and "train" not in suspects_during(train)
    """)


def test_the_probes_own_wait_for_the_device_is_left_out_of_the_samples(bench, gpu):
    bench.with_probe("""
        import on_device
        from stallcheck_probe import stacks
        from stallcheck_probe.step import devices
        torch.empty(1, device="cuda")
        def is_sampled(wait):
            sampler = stacks.Sampler(0.005)
            sampler.active = True
            on_device.launch(400)
            wait()
            sampler.stop()
            return "synchronize" in str(sampler.take())
        assert is_sampled(torch.cuda.synchronize) and not is_sampled(devices.synchronize)
    """)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_thread_that_woke_on_another_core_goes_back_and_stays_free_to_move(bench):
    source = """
        from stallcheck_probe import same_core
        allowed, confine, visited = os.sched_getaffinity(0), os.sched_setaffinity, []
        home, away = sorted(allowed)[:2]
        def noting(thread, cores):
            confine(thread, cores)
            visited.append(same_core._core())
        os.sched_setaffinity, os.sched_getaffinity, real = noting, lambda _: allowed, os.sched_getaffinity
        confine(0, {home})
        with same_core.afterwards():
            pass
        assert not visited
        with same_core.afterwards():
            confine(0, {away})
        assert visited[0] == home and real(0) == allowed
    """
    bench.with_probe(source, prelude="import os, sys\n")


def test_the_scripts_switch_interval_comes_back_after_overlapping_samplers(bench):
    source = """
        from stallcheck_probe import quick_turns, stacks
        sys.setswitchinterval(0.02)
        with quick_turns.meanwhile():
            first, second = stacks.Sampler(1), stacks.Sampler(1)
        first.stop()
        assert sys.getswitchinterval() < 0.001
        second.stop()
        assert round(sys.getswitchinterval(), 4) == 0.02
    """
    bench.with_probe(source, prelude="import sys\n")


def test_a_forked_worker_inherits_no_collection_that_is_due_and_what_the_script_froze_stays_frozen(bench):
    source = """
        from stallcheck_probe import garbage
        def in_child(holds):
            if not (pid := os.fork()):
                os._exit(0 if holds() else 1)
            return os.waitpid(pid, 0)[1] == 0
        def collects_everything():
            before = gc.get_stats()[2]["collections"]
            kept = [[] for _ in range(3 * gc.get_threshold()[0])]
            return kept and gc.get_stats()[2]["collections"] > before
        gc.collect()
        gc.disable()
        heap = [[] for _ in range(len(gc.get_objects()))]
        for _ in range(gc.get_threshold()[2] + 1):
            gc.collect(1)
        gc.enable()
        assert in_child(collects_everything)
        garbage.install()
        assert not in_child(collects_everything)
        gc.freeze()
        assert in_child(lambda: gc.get_freeze_count() > len(heap))
    """
    bench.with_probe(source, prelude="import gc, os, sys\n")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc about its heap")
def test_the_checks_copies_of_the_weights_stay_off_the_scripts_heap(bench):
    bench.with_probe("""
        import ctypes
        from stallcheck_probe.changes import between_steps, numerics
        from stallcheck_probe.step import training
        class Heap(ctypes.Structure):
            _fields_ = [("before", ctypes.c_int * 7), ("in_use", ctypes.c_int), ("after", ctypes.c_int * 2)]
        heap = ctypes.CDLL(None).mallinfo
        heap.restype = Heap
        # glibc would map larger layers by itself.
        model = torch.nn.Sequential(*(torch.nn.Linear(128, 128, bias=False) for _ in range(64)))
        optimizer = torch.optim.Adam(model.parameters())
        training.note_root(model)
        training.optimizers[optimizer] = None
        model(torch.rand(128)).sum().backward()
        optimizer.step()
        before = heap().in_use
        start = numerics.Start()
        step = start.step(between_steps.BetweenSteps())
        next(step)
        try:
            next(step)
        except StopIteration as end:
            result = end.value
        assert all(map(torch.equal, result.weights, model.parameters())) and len(result.weights) == 64
        assert heap().in_use - before < sum(each.nbytes for each in model.parameters()) / 2
    """)


def test_a_copy_of_any_kind_of_tensor_is_equal_and_its_own(bench):
    bench.with_probe("""
        from stallcheck_probe.changes import copies
        class Special(torch.Tensor):
            pass
        values = [
            torch.tensor([True, False, True]),
            torch.tensor(7),
            torch.rand(3).bfloat16(),
            torch.rand(2, 3, dtype=torch.complex128).conj(),
            torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
            torch.rand(9, 4)[::2].T,
            torch.empty(0, 3),
            torch.nn.Parameter(torch.rand(5)),
            torch.eye(3).to_sparse(),
            torch.rand(2).as_subclass(Special),
        ]
        expected = [each.detach().to_dense().clone() for each in values]
        *made, nothing, number = copies.of([*values, None, 0.5])
        for each in values:
            each.detach().zero_()
        assert (nothing, number) == (None, 0.5) and made[-2].is_sparse and type(made[-1]) is Special
        for copy, value in zip(made, expected, strict=True):
            assert copy.dtype == value.dtype and torch.equal(copy.to_dense(), value) and not copy.requires_grad
        assert copies.of([]) == []
    """)


def test_a_step_is_repeated_with_the_generator_of_apples_gpu_too(bench):
    bench.with_probe("""
        from stallcheck_probe.changes import numerics
        from stallcheck_probe.step import devices
        restored, devices.other_backend = [], "mps"
        torch.mps.get_rng_state = lambda *_: torch.tensor([7])
        torch.mps.set_rng_state = lambda state, *_: restored.append(int(state))
        numerics.Start()._restore()
        assert restored == [7]
    """)


def test_listeners_share_one_patch_and_can_leave_in_any_order(bench):
    source = """
        from stallcheck_probe import hooks
        class Library:
            def call(self, **keywords):
                return []
        original = Library.call
        def listen(name):
            return hooks.around(Library, "call", lambda real, *given, **named: [name, *real(*given, **named)])
        first, patch, second = listen("first"), Library.call, listen("second")
        assert Library.call is patch and patch.__wrapped__ is original
        assert Library().call(name=1, listener=2) == ["second", "first"]
        first.close()
        assert Library().call() == ["second"]
        second.close()
        assert Library.call is original
        with listen("ours"):
            ours = Library.call
            Library.call = lambda self: ["theirs", *ours(self)]
            with listen("later"):
                assert Library().call() == ["later", "theirs", "ours"]
        assert Library().call() == ["theirs"]
    """
    bench.with_probe(source, prelude="import sys\n")


def test_mypy_rejects_a_mistyped_key_in_a_message(tmp_path):
    wrong = ['link.send("workers", pid=[1])', 'link.send("window", times={"second": 1.0})', 'link.ask("hold")["stpes"]']
    (tmp_path / "sends.py").write_text(
        "\n".join(["from stallcheck_probe import link", *wrong, 'link.send("finished")'])
    )
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", tmp_path / "sends.py"]
    done = subprocess.run(
        command, cwd=ROOT, env={**os.environ, "MYPYPATH": "src/probe"}, capture_output=True, text=True
    )
    assert set(re.findall(r"sends\.py:(\d): error", done.stdout)) == {"2", "3", "4"}, done.stdout
