"""Keras 3 on each backend. `scripts/projects` installs it and runs these."""

import importlib.util
import re

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("keras"), reason="scripts/projects runs these")
BACKENDS = ["tensorflow", "jax", "torch"]
PRELUDE = """
import time, keras, numpy

def batch():
    return numpy.ones((8, 4), "float32"), numpy.ones((8, 1), "float32")

def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(2000))

class Rows(keras.utils.PyDataset):
    def __init__(self, work=lambda: None, length=60, **options):
        super().__init__(**options)
        self.work, self.length = work, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.work()
        return batch()

class Slow(keras.callbacks.Callback):
    def on_train_batch_begin(self, step, logs=None):
        time.sleep(0.03)

def fit(data, width=4, **options):
    model = keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(size) for size in (width, width, 1))])
    model.compile("sgd", "mse", steps_per_execution=options.pop("together", 1))
    model.fit(data, epochs=10_000, **options)
"""


def keras(bench, backend, source, *flags):
    home = bench.folder.parent / "keras"
    run = bench.run(*flags, bench.write(source, prelude=PRELUDE), KERAS_BACKEND=backend, KERAS_HOME=str(home))
    assert not re.search("num_workers|DataLoader", run.stdout), run
    return run


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_py_dataset_that_waits_is_given_threads(bench, backend):
    run = keras(bench, backend, "fit(Rows(lambda: time.sleep(0.06)))").expect("data_loading")
    fix = run.causes["too_few_workers"]["fix"]
    assert re.search(r"\bworkers=\d", fix) and "use_multiprocessing" not in fix, run
    assert 0.055 < run.seconds("full_step") < 0.1 and run.seconds("cached_batch") < 0.025, run
    assert run.report["run"]["loader"]["batches_per_epoch"] == 60


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_tf_data_pipeline_is_told_which_map_is_serial(bench, backend):
    source = """
        import tensorflow as tf
        def load(index):
            rows = tf.numpy_function(lambda: (time.sleep(0.06), batch())[1], [], [tf.float32] * 2)
            return tf.ensure_shape(rows[0], (8, 4)), tf.ensure_shape(rows[1], (8, 1))
        fit(tf.data.Dataset.range(60).map(load))
    """
    run = keras(bench, backend, source).expect("data_loading")
    cause = run.causes["too_few_workers"]
    assert "num_parallel_calls=" in cause["fix"] and cause["place"]["function"] == "load", run
    assert 0.055 < run.seconds("full_step") < 0.1


@pytest.mark.parametrize("options", ["workers=3", "workers=3, use_multiprocessing=True"])
def test_workers_are_measured_where_they_run(bench, options):
    source = f"def work():\n    time.sleep(0.15)\nfit(Rows(work, 10_000, {options}))"
    run = keras(bench, "tensorflow", source).expect("data_loading")
    assert 0.04 < run.seconds("full_step") < 0.075 and "only 3 workers" in run.causes["too_few_workers"]["evidence"], (
        run
    )
    assert run.report["breakdown"]["loader"][0]["name"] == "work", run


@pytest.mark.parametrize("options", ["", "workers=2"])
def test_python_code_is_given_processes_since_threads_would_take_turns(bench, options):
    run = keras(bench, "jax", f"fit(Rows(lambda: burn(0.05), 10_000, {options}))").expect("data_loading")
    assert "use_multiprocessing=True" in run.causes["too_few_workers"]["fix"], run


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_large_model_on_arrays_is_bound_by_compute(bench, backend):
    run = keras(bench, backend, "fit(numpy.ones((10**6, 4)), 1500, y=numpy.ones((10**6, 1)), batch_size=256)")
    assert not run.expect("compute").causes, run


def test_an_endless_generator_is_told_to_become_a_py_dataset(bench):
    source = """
        def rows():
            while True:
                time.sleep(0.06)
                yield batch()
        fit(rows(), steps_per_epoch=25)
    """
    run = keras(bench, "tensorflow", source).expect("data_loading")
    assert "rows" in (fix := run.causes["too_few_workers"]["fix"]) and "PyDataset" in fix, run


def test_validation_after_a_long_epoch_is_reached(bench):
    source = "fit(Rows(length=600), validation_data=Rows(lambda: time.sleep(0.1), 70), callbacks=[Slow()])"
    run = keras(bench, "jax", source).expect("compute")
    assert "validation_freq=" in run.causes["epoch_end_work"]["fix"], run
    assert "Slow.on_train_batch_begin" in run.causes["host_overhead"]["evidence"], run


def test_a_checkpoint_stays_as_it_was(bench):
    (bench.folder / "best.keras").write_bytes(b"yesterday's")
    source = "fit(Rows(lambda: time.sleep(0.06), 10), callbacks=[keras.callbacks.ModelCheckpoint('best.keras')])"
    run = keras(bench, "tensorflow", source)
    assert run.status == 0 and "best.keras" in str(run.report["run"]["guard"]["diverted"]), run
    assert (bench.folder / "best.keras").read_bytes() == b"yesterday's"


def test_several_steps_in_one_call_get_a_remedy(bench):
    run = keras(bench, "jax", "fit(Rows(), together=4)")
    assert run.status == 2 and "steps_per_execution=1" in run.stderr, run


def test_the_shuffling_of_a_py_dataset_is_no_random_step_of_its_samples(bench):
    source = """
        def denoise():
            burn(0.05)
        fit(Rows(denoise))
    """
    run = keras(bench, "jax", source).expect("data_loading")
    assert "precompute" in run.causes["slow_preprocessing"]["fix"], run


def fix(bench, backend, source):
    script, home = bench.write(source, prelude=PRELUDE), bench.folder.parent / "keras"
    run = bench.run("--budget", "30s", script, command="fix", KERAS_BACKEND=backend, KERAS_HOME=str(home))
    assert run.status == 0, run
    return run


FITTING = """
def train(rows):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(rows, epochs=10_000, callbacks=[Slow()], verbose=0)
"""


def test_fix_gives_a_dataset_its_workers(bench):
    run = fix(bench, "jax", FITTING + "train(Rows(lambda: time.sleep(0.1 + numpy.random.rand() / 1e3)))")
    assert "+    rows.workers = " in run.stdout and run.report["fix"]["measured_speedup"] > 1.5, run
    assert run.report["verify"]["results"] == "rounding"


def test_fix_leaves_processes_that_would_all_draw_alike(bench):
    run = fix(bench, "jax", FITTING + "train(Rows(lambda: burn(0.1 + numpy.random.rand() / 1e3)))")
    assert not run.report["fix"]["changes"] and "repeat their random numbers" in " ".join(run.stdout.split()), run


def test_fix_runs_the_maps_of_a_pipeline_in_parallel(bench):
    source = """
import tensorflow as tf
def work(number):
    values = tf.sort(tf.random.uniform([100_000]))
    return values[:4], values[:1]
train(tf.data.Dataset.range(4000).map(work).batch(8))
"""
    run = fix(bench, "tensorflow", FITTING + source)
    assert ".map(work, num_parallel_calls=tf.data.AUTOTUNE)" in run.stdout and "rows.prefetch(" in run.stdout, run
