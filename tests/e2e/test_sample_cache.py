"""The file that `fix` adds for a cache, on its own: it never gives what the plain code would not."""

import errno
import functools
import importlib.util
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
import types

import numpy as np
import pytest
from conftest import ROOT

SOURCE = """
def helper(values):
    return values * settings.gain + {offset}

class Clips:
    def tidy(self, values):
        return values[: self.length]

def load(self, path):
    calls.append(path)
    values = np.fromfile(path, np.uint8).astype(float)
    with open(path + ".txt") as note:
        extra = len(note.read()) + len(os.listdir(folder))
    if os.path.exists(sample_cache.source(path + ".flag")):
        extra += 100
    return self.tidy(helper(values)) + extra
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMPLE_CACHE_IN", str(tmp_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file = ROOT / "src/probe/stallcheck_probe/supplied/sample_cache.py"
    spec = importlib.util.spec_from_file_location("sample_cache", file)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "sample_cache", module)
    spec.loader.exec_module(module)
    module.RESERVED_BYTES, module.CHECK_EVERY = 0, 1  # No hit is checked, so that none is saved by its check.
    return module


def counter():
    """A module of a library, as far as the cache can tell."""
    seen = []
    module = types.ModuleType("counter")
    module.append = type("append", (), {"__module__": "builtins", "__new__": lambda _, value: seen.append(value)})
    return module, seen


def write(path, content, age):
    path.write_bytes(content)
    if age:
        os.utime(path, (time.time() - age,) * 2)


def entries(cache):
    return [os.path.join(top, name) for top, _, names in os.walk(cache.FOLDER) for name in names if name[0] != "."]


@pytest.mark.parametrize("seed", range(3))
def test_reads_edits_settings_and_kills_in_any_order(cache, tmp_path, seed):
    chance, folder = random.Random(seed), tmp_path / "data"
    folder.mkdir()
    paths = [folder / f"{index}.bin" for index in range(3)]
    for path in paths:
        write(path, chance.randbytes(8), 1000)
        write(path.with_suffix(".bin.txt"), b"", 1000)
    (calls, computed), settings = counter(), types.SimpleNamespace(gain=1, learning_rate=0.1)
    names = {"np": np, "os": os, "sample_cache": cache, "settings": settings, "folder": str(folder), "calls": calls}
    names["__name__"] = "__main__"
    state = types.SimpleNamespace(reads=0, hits=0, length=8)

    def start(offset=0):
        exec(compile(SOURCE.format(offset=offset), str(tmp_path / "train.py"), "exec"), names)
        state.clips, state.load = names["Clips"](), cache.cached(names["load"])
        state.clips.length = state.length

    def read():
        path, before = str(chance.choice(paths)), len(computed)
        found = state.load(state.clips, path)
        state.reads, state.hits = state.reads + 1, state.hits + (len(computed) == before)
        assert found.tolist() == names["load"](state.clips, path).tolist()
        found *= 0

    def kill():
        if not (child := os.fork()):
            os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
            state.load(state.clips, str(chance.choice(paths)))
            os._exit(0)
        os.waitpid(child, 0)

    def cut_an_entry_short():
        for entry in entries(cache)[:1]:
            os.truncate(entry, chance.randrange(os.path.getsize(entry) + 1))

    def toggle(path):
        path.unlink() if path.exists() else write(path, b"", 1000)
        os.utime(folder, (time.time() - chance.uniform(10, 1000),) * 2)

    def shorten():
        state.clips.length = state.length = chance.choice([4, 8])

    changes = [
        lambda: write(chance.choice(paths), chance.randbytes(8), chance.choice([0, chance.uniform(10, 1000)])),
        lambda: write(chance.choice(paths).with_suffix(".bin.txt"), b"x" * chance.randrange(3), chance.uniform(10, 99)),
        lambda: toggle(chance.choice(paths).with_suffix(".bin.flag")),
        lambda: toggle(folder / "other"),
        lambda: setattr(settings, "gain", chance.choice([1, 1.0, 2])),
        lambda: setattr(settings, "learning_rate", chance.random()),
        lambda: start(chance.randrange(2)),
        shorten,
        kill,
        cut_an_entry_short,
    ]
    start()
    toggle(folder / "other")
    for _ in range(600):
        read() if chance.random() < 0.85 else chance.choice(changes)()
    assert state.reads / 5 < state.hits < state.reads


def test_a_setting_that_is_not_read_keeps_the_entries(cache):
    (calls, computed), settings = counter(), types.SimpleNamespace(size=2, learning_rate=0.1)
    load = cache.cached(lambda index: calls.append(index) or [index] * settings.size)
    load(1)
    settings.learning_rate = 0.5
    assert load(1) == [1, 1] and computed == [1]


def read_or_stand_in(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


@functools.cache
def memoised():
    return 1


def test_a_file_that_another_program_reads_is_watched(cache, tmp_path):
    def load(name):
        return subprocess.check_output(["cat", f"{tmp_path}/{name}"])

    for content in b"first", b"second":
        write(tmp_path / "clip", content, 60)
        assert cache.cached(load)("clip") == content and len(entries(cache)) == 1


def test_what_cannot_be_repeated_is_not_stored(cache, tmp_path):
    generator, log = np.random.default_rng(0), tmp_path / "log"
    for function in [
        lambda _: random.random(),
        lambda _: np.random.rand(),
        lambda _: generator.random(),
        lambda _: log.write_text("x"),
        lambda _: socket.socket().close(),
        lambda rows: rows.append(1),
        lambda _: read_or_stand_in(tmp_path / "missing"),
        lambda _: memoised(),
    ]:
        cache.cached(function)([])
    assert not entries(cache)


def test_a_dependency_that_it_cannot_see_is_caught_by_the_check(cache, tmp_path):
    cache.CHECK_EVERY = 100
    (tmp_path / "mine").write_text("")
    load = cache.cached(lambda _: time.time_ns())
    first = load(0)
    with pytest.warns(match="no longer gives"):
        assert first < load(0) < load(0)
    assert not entries(cache) and (tmp_path / "mine").exists()


def test_the_last_free_space_is_left_for_checkpoints(cache, monkeypatch):
    cache.RESERVED_BYTES = 20e9
    monkeypatch.setattr(cache.shutil, "disk_usage", lambda _: types.SimpleNamespace(total=100e9, free=9e9))
    assert cache.cached(lambda index: index)(3) == 3 and not entries(cache)


def test_a_full_quota_gives_the_space_back_and_stays_so(cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    load = cache.cached(lambda index: index)
    assert load(1) == 1 and entries(cache)
    with monkeypatch.context() as patch, pytest.warns(match="disk is full"):
        patch.setattr(os, "replace", refuse)
        assert load(2) == 2
    assert load(3) == 3 and not entries(cache)


def test_processes_share_entries(cache):
    calls, computed = counter()
    load = cache.cached(lambda index: calls.append(index) or np.full(2000, index))
    children = [child for _ in range(4) if (child := os.fork()) or os._exit(any(load(n)[-1] != n for n in range(50)))]
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    assert all((load(index) == index).all() for index in range(50)) and not computed


def test_a_mask_that_does_not_fit_is_still_refused_by_albumentations(cache, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    import albumentations

    first_steps, other_steps = cache.split(albumentations.Compose([albumentations.Resize(4, 4)]), 1)
    image, mask = first_steps(np.zeros((8, 8, 3), "uint8"), np.zeros((8, 6), "uint8"))
    with pytest.raises(ValueError, match="should be equal"):
        other_steps(image=image, mask=mask)


def test_the_cache_is_no_reason_to_withhold_workers(bench):
    shutil.copy(ROOT / "src/probe/stallcheck_probe/supplied/sample_cache.py", bench.folder)
    run = bench.script("""
        import sample_cache
        @sample_cache.cached
        def load(index):
            return torch.ones(4) * index
        class Rows(rig.Timed):
            def __getitem__(self, index):
                rig.nap(20)
                return load(index % 4)
        rig.Learner(rig.Sleeper(10)).fit(DataLoader(Rows(), 4))
    """).expect("data_loading")
    assert run.causes["too_few_workers"]["fix"].startswith("Use DataLoader(..., num_workers="), run
