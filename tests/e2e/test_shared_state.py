"""What a fetch shares with other fetches and with the loop, and the advice that follows from it."""

import json
import subprocess
import sys
import textwrap

import pytest
from conftest import ROOT

SCRIPT = """\
import argparse, collections, functools, itertools, multiprocessing, random, time, zipfile
import numpy as np, torch
{top}
class Rows(torch.utils.data.Dataset):
    def __init__(self):
{init}
    def __len__(self):
        return 500
    def __getitem__(self, index):
        value = index
{fetch}
        return torch.tensor([float(value)])
rows = Rows()
loader = torch.utils.data.DataLoader(rows, 4)
watch = Watch(loader)
for epoch in range(100):
{between}
    for step, batch in enumerate(loader):
{within}
        if step == 1:
            look(watch, loader)
{after}
"""


def case(expected, **parts):
    depths = {"top": 0, "init": 2, "fetch": 2, "between": 1, "within": 2, "after": 0}
    texts = {name: textwrap.indent(parts.get(name, "pass"), "    " * depth) for name, depth in depths.items()}
    return SCRIPT.format(**texts), expected


CASES = {
    "a note on a rare path, in a method with another word for self": case(
        ["fetch_state dataset.bad"],
        top="class Notes:\n    def note(me, index):\n        me.bad.append(index)",
        init="self.bad = []",
        fetch="if index == 499:\n    Notes.note(self, index)",
    ),
    "only read": case([], init="self.table = np.arange(500)", fetch="value = self.table[index] + random.random()"),
    "mapped": case([], init="self.table = np.load('rows.npy', mmap_mode='r')", fetch="value = self.table[index]"),
    "opened on first use": case(
        [], init="self.file = None", fetch="self.file = self.file or open('rows.npy', 'rb')\nself.file.seek(index)"
    ),
    "a table of files that are opened on first use": case(
        [],
        init="self.files = {}",
        fetch="if index % 50 not in self.files:\n    time.sleep(0.01)\n"
        "    self.files[index % 50] = open('rows.npy', 'rb')",
    ),
    "HDF5, opened on first use": case(
        [],
        top="import h5py\nwith h5py.File('rows.h5', 'w') as made:\n    made['x'] = np.arange(500)",
        fetch="if not hasattr(self, 'table'):\n    self.table = h5py.File('rows.h5')['x']\nvalue = self.table[index]",
    ),
    "a scratch attribute": case([], fetch="self.row = np.full(3, index)\nvalue = self.row[0]"),
    "a memo that saves little": case(
        [],
        init="self.names = {}",
        fetch="if index not in self.names:\n    self.names[index] = index\nvalue = self.names[index]",
    ),
    "a generator that only __init__ uses": case(
        [], init="self.rng = np.random.default_rng(0)\nself.x = self.rng.random(3)"
    ),
    "a count in shared memory": case(
        [],
        init="self.count = multiprocessing.Value('i')",
        fetch="self.count.value += 1",
        after="print(rows.count.value)",
    ),
    "the loop's own names": case(
        [], init="self.size = 3", fetch="value = self.size", between="size = epoch", within="value = step"
    ),
    "a generator": case(
        ["own_generator dataset.rng"], init="self.rng = np.random.default_rng(0)", fetch="value = self.rng.random()"
    ),
    "a generator in a transform, used rarely": case(
        ["own_generator dataset.steps[0].dice"],
        top="class Noise:\n    def __init__(self):\n        self.dice = random.Random(1)\n"
        "    def __call__(self, x):\n        return self.dice.random() if x > 400 else x",
        init="self.steps = [Noise()]",
        fetch="value = self.steps[0](index)",
    ),
    "a global generator": case(
        ["own_generator RNG"], top="RNG = torch.Generator()", fetch="value = torch.rand(1, generator=RNG)"
    ),
    "a file": case(
        ["open_file dataset.file"], init="self.file = open('rows.npy', 'rb')", fetch="self.file.seek(index)"
    ),
    "an archive": case(
        ["open_file dataset.archive.fp"],
        top="with zipfile.ZipFile('rows.zip', 'w') as made:\n    made.writestr('a', 'text')",
        init="self.archive = zipfile.ZipFile('rows.zip')",
        fetch="value = len(self.archive.read('a'))",
    ),
    "a log": case(
        ["fetch_state dataset.log"], init="self.log = open('log.txt', 'w')", fetch="print(index, file=self.log)"
    ),
    "a cursor": case(["fetch_state dataset.at"], init="self.at = 0", fetch="value = self.at = (self.at + 1) % 500"),
    "an iterator": case(
        ["fetch_state dataset.turns"], init="self.turns = itertools.cycle(range(97))", fetch="value = next(self.turns)"
    ),
    "a count that no launch reaches": case(
        ["fetch_state dataset.broken"], init="self.broken = 0", fetch="if index == 499:\n    self.broken += 1"
    ),
    "a global tally": case(["fetch_state SEEN"], top="SEEN = collections.Counter()", fetch="SEEN[index % 2] += 1"),
    "a class's count": case(["fetch_state Rows.calls"], init="Rows.calls = 0", fetch="Rows.calls += 1"),
    "what the loop reads": case(
        ["fetch_state dataset.last"], init="self.last = -1", fetch="self.last = index", within="print(rows.last)"
    ),
    "a cache": case(
        ["fetch_cache dataset.kept"],
        init="self.kept = [None] * 500",
        fetch="if self.kept[index] is None:\n    time.sleep(0.05)\n    self.kept[index] = index",
    ),
    "a cached function": case(
        ["fetch_cache load"],
        top="@functools.cache\ndef load(index):\n    time.sleep(0.05)\n    return index",
        fetch="value = load(index)",
    ),
    "a late change, by a method": case(
        ["epoch_state dataset.mosaic"],
        top="def close_mosaic(data):\n    data.mosaic = False",
        init="self.mosaic = True",
        fetch="value = self.mosaic",
        between="if epoch == 90:\n    close_mosaic(rows)",
    ),
    "a global that the loop sets": case(["epoch_state epoch"], fetch="value = epoch"),
    "a setting that the loop raises": case(
        ["epoch_state args.size"],
        top="args = argparse.Namespace(size=1)",
        fetch="value = args.size",
        between="args.size += 1",
    ),
    "a change in each step": case(
        ["step_state dataset.level"], init="self.level = 0", fetch="value = self.level", within="rows.level = step + 1"
    ),
    "weights that are updated by hand": case(
        [],
        top="p = torch.ones(1)",
        init="self.data = list(range(500))",
        fetch="value = self.data[index]",
        within="p.data -= 1",
    ),
    "data that the loop replaces": case(
        ["epoch_state dataset.data"],
        init="self.data = list(range(500))",
        fetch="value = self.data[index]",
        between="rows.data = rows.data[::-1]",
    ),
    "a model that the dataset asks": case(
        ["step_state dataset.teacher"],
        top="model = torch.nn.Linear(1, 1, bias=False)\n"
        "def train():\n    with torch.no_grad():\n        model.weight.mul_(2)",
        init="self.teacher = model",
        fetch="value = self.teacher(torch.ones(1)).detach()",
        within="train()",
    ),
}
RUNNER = """
import json, os, runpy, sys, traceback
import numpy, torch
sys.path.append(sys.argv[1])
from stallcheck_probe.state.watch import Watch
from stallcheck_probe.step import call_path

def look(watch, loader):
    found = watch.in_loop(loader, False, call_path.inwards(sys._getframe(1)))
    with open("found", "w") as file:
        json.dump([each.facts() for each in found], file)
    os._exit(0)

for folder in sys.argv[2:]:
    if not os.fork():
        os.chdir(folder)
        numpy.save("rows.npy", numpy.arange(500))
        try:
            runpy.run_path(os.path.abspath("train.py"), {"Watch": Watch, "look": look}, "project")
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.wait()
"""


def test_each_kind_of_state_is_named_and_what_is_harmless_is_not(tmp_path):
    folders = {name: tmp_path / str(number) for number, name in enumerate(CASES)}
    for name, (source, _) in CASES.items():
        folders[name].mkdir()
        (folders[name] / "train.py").write_text(source)
    words = [sys.executable, "-B", "-c", RUNNER, ROOT / "src/probe", *folders.values()]
    subprocess.run(words, stdout=subprocess.DEVNULL, check=True)
    found = {name: json.loads((folder / "found").read_text()) for name, folder in folders.items()}
    named = {name: [f"{each['hazard']} {each['name']}" for each in states] for name, states in found.items()}
    assert {name: named[name] for name in CASES if named[name] != CASES[name][1]} == {}
    line = found["a count that no launch reaches"][0]["place"]["line"]
    assert "self.broken += 1" in CASES["a count that no launch reaches"][0].splitlines()[line - 1]


COUNTING = """
class Counting(rig.Timed):
    fetched = 0
    def __getitem__(self, index):
        self.fetched += 1
        return super().__getitem__(index)
rig.Learner(rig.Sleeper(10)).fit(DataLoader(Counting(sleep=15), 4))
"""


@pytest.mark.parametrize("command", ["fix", pytest.param("run", marks=pytest.mark.slow)])
def test_state_with_no_cure_is_named_with_its_line_and_gets_no_workers(bench, command):
    run = bench.script(COUNTING, "--tune", "--budget", "8s", command=command).expect("data_loading")
    cause = run.causes["too_few_workers"]
    assert cause["fix"].startswith("First stop changing dataset.fetched (__getitem__, train.py:7)"), repr(run)
    assert cause["effect"] == "unchecked" and all(trial["failure"] for trial in run.report["tuning"]["trials"])
    if command == "fix":
        assert run.stdout.startswith("Nothing was changed. No setting could be tried") and "Launch 2" not in run.stderr


def test_advice_on_workers_does_not_claim_the_same_results_and_a_plateau_scheduler_is_seen(bench):
    run = bench.script("""
        learner = rig.Learner(rig.Sleeper(10))
        learner.optimizer.param_groups[0]["lr"] = 1
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(learner.optimizer)
        learner.fit(DataLoader(rig.Timed(sleep=15), 4))
    """).expect("data_loading")
    text = " ".join(run.stdout.split())
    assert "was not checked" in text and "same results" not in text
    assert run.report["run"]["model"]["step"]["plateau_scheduler"]["line"] == 6
