"""`stallcheck verify`: each check turns down a harmful edit, and lets a harmless one through."""

import http.server
import subprocess
import threading

import pytest
from guarded import landlock_version

HAS_LOCK = landlock_version() >= 3
SCRIPT = """\
import os, random, time
import numpy as np, rig, torch
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)
PICTURES = torch.rand(200, 3, 6, 6, generator=torch.Generator().manual_seed(0))


class Pictures(torch.utils.data.Dataset):
    def __init__(self, length):
        self.length, self.kept, self.level, self.rng = length, {}, 0, np.random.default_rng(0)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        picture = PICTURES[index].flip(2) + 0.1 * torch.rand(3, 6, 6)
        return picture, index % 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.2))
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        x = self.body(x).flatten(2)
        return self.head(torch.stack([sum(row[:, at] for at in range(16)) / 16 for row in x]))


train, test = Pictures(200), Pictures(30)
loader = DataLoader(train, 8, shuffle=True)
model = Net()
optimizer = rig.Descent(model.parameters(), 0.1)
for epoch in range(1000):
    for x, y in loader:
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
model.eval()
with torch.no_grad():
    print(len(torch.cat([model(x) for x, _ in DataLoader(test, 8)])))
torch.save(model.state_dict(), "model.pt")
"""
RETURN = "        return picture, index % 4\n"
LOOP = "self.head(torch.stack([sum(row[:, at] for at in range(16)) / 16 for row in x]))"
EPOCH = "for epoch in range(1000):\n"
WORKERS = ("shuffle=True", "shuffle=True, num_workers=2")
KEPT_WORKERS = ("shuffle=True", "shuffle=True, num_workers=2, persistent_workers=True")
OWN_GENERATOR = ("0.1 * torch.rand(3, 6, 6)", "self.rng.random()")
COUNT = (RETURN, "        self.level += 1\n" + RETURN, "model.eval()", "print(train.level)")
STREAM = (
    "train, test =",
    "class Stream(torch.utils.data.IterableDataset):\n    def __iter__(self):\n"
    "        return (train[index] + (index,) for index in range(96))\ntrain, test =",
    "DataLoader(train, 8, shuffle=True)",
    "DataLoader(Stream(), 8)",
    "for x, y in loader",
    "for x, y, _ in loader",
)
STREAM_WORKERS = ("Stream(), 8", "Stream(), 8, num_workers=2")
FILE = (
    "np.random.default_rng(0)",
    "open(torch.__file__, 'rb', 0)",
    RETURN,
    "        self.rng.seek(index)\n        self.rng.read(4)\n" + RETURN,
)
ADAM = (
    "rig.Descent(model.parameters(), 0.1)",
    "torch.optim.Adam(model.parameters())",
    "loss =",
    "model.zero_grad(); loss =",
)
CHANNELS_LAST = ("model = Net()", "model = Net().to(memory_format=torch.channels_last)")
INLINE = (
    EPOCH + "    for x, y in loader:\n",
    "for step in range(100_000):\n    if picked := random.sample(range(200), 8):\n"
    "        x, y = PICTURES[picked], torch.tensor(picked) % 4\n",
)


def edited(source, edits):
    for old, new in zip(edits[::2], edits[1::2]):
        assert old in source, old
        source = source.replace(old, new)
    return source


def verify(bench, edits, both=(), *flags, **options):
    bench.write(edited(SCRIPT, both), "before.py", prelude="")
    bench.write(edited(edited(SCRIPT, both), edits), prelude="")
    (bench.folder / "model.pt").write_text("earlier weights")
    files = bench.files()
    run = bench.run(*flags, "--results-only", "--before", "python before.py", "train.py", command="verify", **options)
    assert run.report and bench.files() == files, repr(run)
    run.verify, run.text = run.report["verify"], " ".join(run.stdout.split())
    return run


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


HARMLESS = {
    "a vectorised loop": ((LOOP, "self.head(x.mean(2))"), (), "rounding"),
    "workers that are kept, on every loader": ((*KEPT_WORKERS, "test, 8", "test, 8, num_workers=2"), (), "rounding"),
    "a generator that each worker seeds": (
        ("shuffle=True", "shuffle=True, num_workers=2, worker_init_fn=seed"),
        (
            *OWN_GENERATOR,
            "loader =",
            "def seed(_):\n    train.rng = np.random.default_rng(torch.initial_seed())\nloader =",
        ),
        "rounding",
    ),
    "a stream that is split": (
        STREAM_WORKERS,
        (
            *STREAM,
            "range(96)",
            "range(*(lambda w: (w.id, 96, w.num_workers) if w else (96,))(torch.utils.data.get_worker_info()))",
        ),
        "rounding",
    ),
    "a count in shared memory": (
        (*WORKERS, "length, {}, 0,", "length, {}, torch.zeros(1).share_memory_(),"),
        COUNT,
        "rounding",
    ),
    "another layout, which torch.save takes": (CHANNELS_LAST, (), "rounding"),
    "only a comment": (("model = Net()", "model = Net()  # Ours."), (), "identical"),
    "bfloat16": (
        ("        loss = nn", "        with torch.autocast('cpu'):\n            loss = nn"),
        (),
        "lower_precision",
    ),
    "a fused optimizer": (("Adam(model.parameters()", "Adam(model.parameters(), fused=True"), ADAM, "rounding"),
    "a scaling that moves out of the loader": (
        ("return picture / 2,", "return picture,", "model(x)", "model(x / 2)"),
        ("return picture,", "return picture / 2,"),
        "rounding",
    ),
    "a loop with no loader": ((LOOP, "self.head(x.mean(2))"), INLINE, "rounding"),
    "a cache of what is not random": (
        ("PICTURES[index].flip(2)", "self.kept.setdefault(index, PICTURES[index].flip(2))"),
        (),
        "identical",
    ),
}
IN_CI = 6


@pytest.mark.parametrize("name", [name if at < IN_CI else slow(name) for at, name in enumerate(HARMLESS)])
def test_a_harmless_edit_passes(bench, name):
    edits, both, results = HARMLESS[name]
    run = verify(bench, edits, both)
    assert (run.status, run.verify["results"], run.verify["first_difference"]) == (0, results, None), repr(run)
    assert run.verify["compared"]["steps"] >= 4 and run.verify["compared"]["ending"] == HAS_LOCK


#: The edit, what both versions have, the check that must object, and words of its reason.
HARMFUL = {
    "a wrong axis in the model": ((LOOP, "self.head(x.view(-1, 16, 8).mean(1))"), (), "step", "In step 1"),
    "a changed update": (("(), 0.1)", "(), 0.098)"), (), "step", "an update to body.0.weight"),
    "a frozen augmentation": (
        (RETURN, "        return self.kept.setdefault(index, picture), index % 4\n"),
        (),
        "samples",
        "In epoch 2, batch 1 of the training loader",
    ),
    "a wrong axis in the test data": (
        ("flip(2)", "flip(2 if self.length > 30 else 1)"),
        (),
        "samples",
        "of the loader of Pictures (train.py:44)",
    ),
    "dropped samples": (
        ("train, 8,", "train, 8, drop_last=True,"),
        ("Pictures(200)", "Pictures(197)"),
        "epochs",
        "has 192 samples, and had 197",
    ),
    "workers that draw alike": (WORKERS, OWN_GENERATOR, "epochs", "dataset.rng (__getitem__, train.py:18)"),
    "a stream that is not split": (STREAM_WORKERS, STREAM, "epochs", "has 192 samples, and had 96"),
    "a count that stays in the workers": (WORKERS, COUNT, "state", "dataset.level (__getitem__, train.py:19)"),
    "a change in a late epoch that kept workers miss": (
        KEPT_WORKERS,
        ("0.1 * torch", "(1 + self.level) * torch", EPOCH, EPOCH + "    if epoch == 40:\n        train.level = 1\n"),
        "state",
        "dataset.level (train.py:39)",
    ),
    "a file that the workers share": (WORKERS, FILE, "state", "share one offset in __init__.py"),
    "other keys in the checkpoint": (("self.head", "self.top"), (), "ending", "head.bias is missing"),
    "a fused optimizer that cannot resume under GradScaler": (
        ("Adam(model.parameters()", "Adam(model.parameters(), fused=True"),
        (
            *ADAM,
            EPOCH,
            "scaler = torch.amp.GradScaler('cpu')\nif os.path.exists('last.pt'):\n"
            "    optimizer.load_state_dict(torch.load('last.pt'))\n" + EPOCH,
            "loss.backward()",
            "scaler.scale(loss).backward()",
            "optimizer.step()",
            "scaler.step(optimizer); scaler.update()",
        ),
        "ending",
        "from the original's optimizer state",
    ),
    "workers with one fixed seed": (
        ("shuffle=True", "shuffle=True, num_workers=2, worker_init_fn=torch.manual_seed"),
        (),
        "epochs",
        "repeat their random numbers from torch",
    ),
    "one shuffle for every epoch": ((EPOCH, EPOCH + "    torch.manual_seed(0)\n"), (), "epochs", ""),
    "a cache that the workers lose": (
        WORKERS,
        (RETURN, "        if index not in self.kept:\n            self.kept[index] = time.sleep(0.05)\n" + RETURN),
        "state",
        "the cache in dataset.kept",
    ),
    "an endless stream that is not split": (
        STREAM_WORKERS,
        (*STREAM, "range(96)", "range(10**9)", "[index] +", "[index % 200] +"),
        "epochs",
        "the same samples",
    ),
    "another learning rate": (
        ("Adam(model.parameters()", "Adam(model.parameters(), 2e-3"),
        ADAM,
        "step",
        "lr is 0.002, and was 0.001.",
    ),
    "other inputs, with no loader": (("PICTURES[picked]", "PICTURES[picked].mT"), INLINE, "step", "other inputs"),
    "a syntax error": (("model = Net()", "model = Net("), (), "ending", "SyntaxError"),
}
HARMFUL_IN_CI = 12


@pytest.mark.parametrize("name", [name if at < HARMFUL_IN_CI else slow(name) for at, name in enumerate(HARMFUL)])
def test_a_harmful_edit_is_turned_down(bench, name):
    edits, both, check, words = HARMFUL[name]
    if name == "other keys in the checkpoint" and not HAS_LOCK:
        pytest.skip("the code after the training runs only under the kernel's lock")
    run = verify(bench, edits, both)
    assert (run.status, run.verify["results"]) == (1, "differs"), repr(run)
    assert run.verify["first_difference"]["check"] == check and words in run.text, repr(run)


def test_the_first_difference_has_its_place_and_both_values(bench):
    run = verify(bench, ("index % 4", "index % 4 if index != 2 else 3"), ("shuffle=True", "shuffle=False"))
    found = run.verify["first_difference"]
    place = [found[name] for name in ("epoch", "batch", "sample", "field", "before", "after")]
    assert place == [1, 1, 3, "batch[1]", "2", "3"] and "batch[1] of sample 3 is 3, and was 2." in run.text


SAFETENSORS = (
    'torch.save(model.state_dict(), "model.pt")',
    "{}safetensors.torch.save_file(model.state_dict(), 'w')",
    "import os,",
    "import safetensors.torch, os,",
)


@pytest.mark.parametrize(("condition", "results"), [("", "differs"), ("if epoch > 900: ", "unchecked")])
def test_a_layout_that_breaks_the_final_save_is_never_called_the_same(bench, condition, results):
    run = verify(bench, CHANNELS_LAST, [each.format(condition) for each in SAFETENSORS])
    assert run.verify["results"] == (results if HAS_LOCK else "unchecked"), repr(run)


@pytest.mark.parametrize(
    ("both", "words"),
    [
        (("0.1 * torch.rand(3, 6, 6)", "time.time() % 1"), "varies under fixed seeds"),
        slow(("loss.backward()", "(0 * loss).backward()"), "zero or not finite"),
    ],
)
def test_what_cannot_be_compared_is_unchecked(bench, both, words):
    run = verify(bench, WORKERS, both)
    assert (run.status, run.verify["results"]) == (0, "unchecked") and words in run.text, repr(run)


def test_the_code_after_the_training_sends_nothing_and_needs_the_lock(bench):
    received = []

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            received.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        upload = f"import http.client\nhttp.client.HTTPConnection(*{server.server_address}).request('PUT', '/w')\n"
        run = verify(bench, WORKERS, ("model.eval()", upload))
        server.shutdown()
    assert run.verify["results"] == "rounding" and not run.verify["compared"]["ending"] and not received
    # Without the lock, this would get past the guard.
    remove = "import ctypes\nctypes.CDLL(None).unlink(b'model.pt')"
    run = verify(bench, WORKERS, ("model.eval()", remove, "range(1000)", "range(2)"), STALLCHECK_NO_LANDLOCK="1")
    assert run.verify["results"] == "rounding" and "did not run" in run.text


def git(bench, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *words], cwd=bench.folder, check=True, capture_output=True).stdout


NAPPING = "import parts\nrig.Learner(rig.Sleeper(20)).fit(DataLoader(parts.Rows(sleep=parts.SLEEP), 4))\n"
PARTS = "import rig\nRows, SLEEP = rig.Timed, {}\n"


def test_the_working_tree_is_timed_against_the_commit(bench):
    bench.write(NAPPING)
    bench.write(PARTS.format(40), "parts.py", prelude="")
    git(bench, "init"), git(bench, "add", "."), git(bench, "commit", "-m", "slow")
    bench.write(PARTS.format(0), "parts.py", prelude="")
    files = bench.files()
    run = bench.run("--budget", "20s", "train.py", command="verify")
    found = run.report["verify"]
    assert (run.status, found["speed"], found["results"]) == (0, "faster", "identical"), repr(run)
    assert 1 < found["interval"][0] < found["speedup"] < found["interval"][1] and bench.files() == files
    again = subprocess.run([bench.binary, "report", bench.report], capture_output=True, text=True)
    assert again.stdout == run.stdout and "left, or more" in run.stderr


@pytest.mark.slow
def test_a_slower_change_fails_and_a_cache_is_timed_by_its_later_epochs(bench):
    bench.write(NAPPING)
    bench.write("import os, rig\nRows, SLEEP = rig.Timed, int(os.getenv('SLEEP', 0))", "parts.py", prelude="")
    run = bench.run(
        "--budget", "20s", "--before", "python train.py", "SLEEP=40", "python", "train.py", command="verify"
    )
    assert (run.status, run.report["verify"]["speed"]) == (1, "slower"), repr(run)
    cache = (
        "import functools, parts\nparts.Rows = type('Rows', (rig.Timed,), {'__getitem__': lambda self, i: load(i)})\n"
    )
    cache += "@functools.cache\ndef load(index):\n    return rig.Timed(sleep=40)[index]\n"
    bench.write(cache + NAPPING, "cached.py")
    run = bench.run("--budget", "20s", "--before", "SLEEP=40 python train.py", "cached.py", command="verify")
    found = run.report["verify"]
    assert found["speed"] == "faster" and found["speedup"] > 3 * found["first_epoch_speedup"], repr(run)


@pytest.mark.parametrize(("ending", "encoding"), [("\r\n", "utf-16"), slow("\n", "utf-8"), slow("\r\n", "utf-8-sig")])
def test_a_patch_may_add_a_module_and_be_saved_as_windows_does(bench, tmp_path, ending, encoding):
    bench.write(SCRIPT, prelude="")
    git(bench, "init"), git(bench, "add", ".")
    git(bench, "commit", "-m", "first")
    (bench.folder / "kit").mkdir()
    bench.write("RATE = 0.2\n", "kit/rates.py", prelude="")
    bench.write(edited(SCRIPT, ("(), 0.1)", "(), kit.rates.RATE)", "import os,", "import kit.rates, os,")), prelude="")
    git(bench, "add", ".")
    (tmp_path / "p.diff").write_bytes(git(bench, "diff", "HEAD").decode().replace("\n", ending).encode(encoding))
    git(bench, "reset", "--hard")
    run = bench.run("--results-only", "--patch", tmp_path / "p.diff", "train.py", command="verify")
    assert run.status == 1 and run.report["verify"]["first_difference"]["field"] == "body.0.weight", repr(run)
    assert not (bench.folder / "kit").exists()


def test_what_cannot_work_is_said_before_any_launch(bench):
    def refused(words, *arguments):
        run = bench.run(*arguments, command="verify", GIT_CEILING_DIRECTORIES=str(bench.folder.parent))
        assert run.status == 2 and words in run.stderr and "Launch" not in run.stderr, repr(run)

    bench.write("a = 1\n", prelude="")
    bench.write("python train.py\n", "go.sh", prelude="")
    refused("no git repository", "train.py")
    git(bench, "init")
    refused("has no commit HEAD", "train.py")
    git(bench, "add", "."), git(bench, "commit", "-m", "first")
    refused("no file differs from HEAD", "train.py")
    refused("has no commit --output=x", "--base=--output=x", "train.py")
    refused("new.py is not in HEAD", bench.write("", "new.py"))
    bench.write("python train.py --fast\n", "go.sh", prelude="")
    refused("the edit is in go.sh", "go.sh")
    diff = "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-a = {1}\n+a = {2}\n"
    for words, text in [
        ("does not apply to train.py", diff.format("train.py", 5, 6)),
        ("applied already", diff.format("train.py", 0, 1)),
        ("not in this folder", diff.format("other.py", 1, 2)),
        ("p.diff", "workers: 4\n"),
    ]:
        refused(words, "--patch", bench.write(text, "p.diff", prelude=""), "train.py")
    refused("would replace that file", "--patch", "p.diff", "--html", "p.diff", "train.py")
    refused("the same command", "--before", "python train.py", "python", "train.py")
    refused("not closed", "--before", "python 'train.py", "train.py")
