"""Plain JAX loops. `scripts/projects` installs JAX and runs these."""

import importlib.util

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="scripts/projects runs these")
PRELUDE = """
import functools, time, jax, jax.numpy as jnp, numpy

def loss(weights, rows):
    return jnp.mean(jnp.tanh(rows @ weights) @ weights)

@functools.partial(jax.jit, donate_argnums=0)
def update(weights, rows):
    value, gradient = jax.value_and_grad(loss)(weights, rows)
    return weights - 1e-3 * gradient, value

normalise = jax.jit(lambda rows: rows / 2)

def get_batch(seconds, width):
    time.sleep(seconds)
    return normalise(numpy.ones((512, width), "float32"))
"""
LOOP = """
weights = jnp.ones(({width}, {width}))
for step in range(10**9):
    rows = get_batch({seconds}, {width})
    {step}
"""
JITTED = "weights, value = update(weights, rows)"


def jax(bench, **values):
    return bench.run(bench.write(LOOP.format(**values), prelude=PRELUDE))


@pytest.mark.parametrize("step", [JITTED, "weights -= jax.grad(loss)(weights, rows)"])
def test_a_slow_function_is_found_and_the_advice_needs_no_pytorch(bench, step):
    run = jax(bench, width=64, seconds=0.06, step=step).expect("data_loading")
    fix = run.causes["too_few_workers"]["fix"]
    assert "get_batch" in fix and "grain" in fix and "num_workers" not in run.stdout, run
    assert 0.04 < run.seconds("full_step") - run.seconds("cached_batch") < 0.09, run


@pytest.mark.parametrize("after", ["", "; float(value)"])
def test_waiting_for_the_model_is_neither_a_stall_nor_overhead(bench, after):
    run = jax(bench, width=1024, seconds=0, step=JITTED + after).expect("compute")
    assert not run.causes and run.report["breakdown"]["step"][0]["name"] == "compiled step", run
    # Dispatch alone takes microseconds.
    assert run.seconds("cached_batch") > 0.005


def test_watched_functions_are_still_jitted_functions(bench):
    checks = """
        import copy
        assert update.lower(jnp.ones((2, 2)), jnp.ones((2, 2))).compile() and update.__name__ == "update"
        class Model:
            @functools.partial(jax.jit, static_argnums=0)
            def double(self, x):
                return 2 * x
        assert Model().double(2) == 4 and copy.copy(normalise)(4) == 2
        assert jax.vmap(jax.grad(jax.grad(lambda x: x**3)))(jnp.ones(2)).tolist() == [6, 6]
        raise SystemExit("all held")
    """
    assert "| all held" in bench.run(bench.write(checks, prelude=PRELUDE)).stderr
