"""The caches that TensorFlow and MONAI have themselves. `scripts/projects` installs them and runs these."""

import importlib.util
import json
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("monai"), reason="scripts/projects runs these")

HEAD = """\
import tensorflow as tf
def load(number):
    return tf.fill([4], number * 2)
def flip(row):
    return row + tf.random.uniform([], 0, 9, tf.int64)
def maybe_flip(row, varies=False):
    return flip(row) if varies else row
def make(training=True):
"""
ORIGIN = "data = tf.data.Dataset.range(12)\n"
#: With text that the patched script holds, or None for no edit.
PIPELINES = {
    "no shuffle": (ORIGIN + "return data.map(load).batch(4)", "data.map(load).cache().batch(4)"),
    "a random map last": (ORIGIN + "return data.map(load).map(flip).batch(4)", ".map(load).cache().map(flip)"),
    "a map that a flag makes random": (ORIGIN + "return data.map(load).map(maybe_flip)", "(load).cache().map(maybe"),
    "a shuffle in the chain": (
        "return (\n    tf.data.Dataset.range(12)\n    .shuffle(12)\n    .map(load)\n    .batch(4)\n)",
        "range(12)\n        .map(load).cache().shuffle(12)\n",
    ),
    "a shuffle on its own line": (
        ORIGIN + "data = data.shuffle(len(data))\ndata = data.map(load).batch(4)\nreturn data",
        "data = data.map(load).cache().shuffle(len(data)).batch(4)",
    ),
    "a shuffle for training only": (
        ORIGIN + "if training:\n    data = data.shuffle(12)\ndata = data.map(load)\nreturn data.batch(4)",
        "data = data.map(load).cache()\n    if training:\n        data = data.shuffle(12)\n",
    ),
    "a shuffle that another pipeline uses": (
        ORIGIN + "data = data.shuffle(12)\nours = data.map(load)\nreturn tf.data.Dataset.zip((ours, data)).take(9)",
        None,
    ),
    "a repeat under a flag": (ORIGIN + "if not training:\n    data = data.repeat()\nreturn data.map(load)", None),
    "a map that a flag chooses": (ORIGIN + "step = load if training else flip\nreturn data.map(step)", None),
    "only a part is read": (ORIGIN + "return data.map(load).take(4)", None),
    "a random map first": (ORIGIN + "return data.map(flip).map(load)", None),
    "a variable": (ORIGIN + "scale = tf.Variable(2, dtype=tf.int64)\nreturn data.map(lambda row: row * scale)", None),
}
FINDING = """
import json, os, pathlib
from stallcheck_probe import imports
from stallcheck_probe.edits import catalogue, sites
sites.install()
import tensorflow as tf

def made(path):
    names = {}
    exec(compile(path.read_text(), str(path.resolve()), "exec"), names)
    tf.random.set_seed(0)
    return names["make"]()

def epochs(path):
    data = made(path)
    return [[repr(batch) for batch in data] for _ in range(3)]

def fit(x, epoch_iterator=None):
    return catalogue.find_edits(catalogue.Script(None, [], [{"id": "cache_pipeline"}]))["changes"][0]

found = {}
for path in pathlib.Path().glob("pipeline*.py"):
    change, before, text = fit(made(path)), epochs(path), path.read_bytes()
    replacements = [each for edit in change["edits"] for each in edit["replacements"]]
    for each in sorted(replacements, key=lambda each: (each["start"], each["end"]))[::-1]:
        text = text[: each["start"]] + bytes(each["text"]) + text[each["end"] :]
    after = path.with_name(f"after_{path.name}")
    after.write_bytes(text)
    found[path.name] = {"error": change["error"], "text": text.decode(), "is_same": epochs(after) == before}
pathlib.Path("found").write_text(json.dumps(found))
"""


def test_a_pipeline_with_its_cache_gives_the_same_three_epochs(bench):
    for number, (body, _) in enumerate(PIPELINES.values()):
        bench.write(HEAD + textwrap.indent(body, "    ") + "\n", f"pipeline{number}.py", prelude="")
    bench.with_probe(FINDING, prelude="import sys\n")
    found, faults = json.loads((bench.folder / "found").read_text()), {}
    for number, (name, (_, expected)) in enumerate(PIPELINES.items()):
        each = found[f"pipeline{number}.py"]
        is_expected = expected in each["text"] if expected else ".cache()" not in each["text"]
        if not (is_expected and each["is_same"]) or "stallcheck failed" in (each["error"] or ""):
            faults[name] = each
    assert not faults


SHUFFLED = """
import keras, tensorflow as tf
def load(number):
    values = tf.sort(tf.sin(tf.range(50_000.0) * tf.cast(number, tf.float32)))
    return values[::12_500], values[:1]
data = tf.data.Dataset.range(400).shuffle(400).map(load).batch(8)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(data, epochs=10_000, verbose=0)
"""


def test_fix_caches_a_pipeline_and_moves_its_shuffle(bench):
    variables = {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": str(bench.folder.parent / "keras")}
    run = bench.run("--budget", "30s", bench.write(SHUFFLED, prelude=""), command="fix", **variables)
    assert ".cache().shuffle(400)" in (run.report["fix"]["patch"] or ""), run
    assert run.report["fix"]["cache"]["folder"] is None and run.report["fix"]["cache"]["bytes"] == 400 * 5 * 4


VOLUMES = """
import numpy
from monai import transforms
from monai.data import Dataset
def read(number):
    rig.nap(40)
    return numpy.arange(8, dtype="float32")[None] + number
steps = transforms.Compose([transforms.Lambda(read), transforms.RandSpatialCrop(4), transforms.SqueezeDim()])
loader = DataLoader(Dataset(list(range(64)), steps), 4, shuffle=True)
learner = rig.Learner(rig.Sleeper(10))
while True:
    for batch in loader:
        learner.step(batch)
"""


def test_fix_uses_the_cache_of_monai(bench):
    run = bench.run("--budget", "30s", bench.write(VOLUMES), command="fix")
    assert "+loader = DataLoader(CacheDataset(" in (run.report["fix"]["patch"] or ""), run
    assert run.report["verify"]["results"] in ("identical", "rounding")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("noise = len(sys.argv) > 1 and Lambda(lambda row: row + torch.randn(1))", "may draw random numbers"),
        ("other = len(sys.argv) > 1 and make()", "makes other datasets"),
    ],
)
def test_monai_gets_no_cache_that_another_flag_would_make_wrong(bench, line, reason):
    source = f"""
        from stallcheck_probe.edits import catalogue, sites
        sites.install()
        from monai.data import Dataset
        from monai.transforms import Lambda, RandFlip
        def make():
            return Dataset(list(torch.ones(8, 1, 4)), [Lambda(abs), RandFlip()])
        {line}
        found = catalogue.find_edits(catalogue.Script(DataLoader(make()), [], [dict(id="cache_dataset")]))
        open("found", "w").write(str(found["changes"]))
    """
    bench.with_probe(source)
    assert reason in (bench.folder / "found").read_text() and "'edits': []" in (bench.folder / "found").read_text()
