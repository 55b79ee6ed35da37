"""The oldest Python and PyTorch that the docs name, and one in between."""

import os
from pathlib import Path

import pytest

INSTALLED = sorted(Path(__file__).resolve().parents[2].glob(".venv/pytorch-*/bin/python"))
PYTHONS = [*map(str, INSTALLED), *os.environ.get("OTHER_PYTHONS", "").split()]
SOURCE = """
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Conv2d(16, 32, 3, bias=False), torch.nn.Conv2d(32, 32, 1, bias=False))
    optimizer = torch.optim.SGD(model[1].parameters(), 1e-3)
    for epoch in range(10**6):
        for batch in DataLoader(torch.rand(1, 16, 34, 34).expand(10**5, -1, -1, -1), 32):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
"""
PRELUDE = "import torch\nfrom torch.utils.data import DataLoader\n"
# A forward pass and a gradient for the weights of each, and one for the second's input.
FLOPS = 2 * 32 * 32 * 32 * (2 * 16 * 32 * 9 + 3 * 32 * 32)


@pytest.fixture(params=PYTHONS or [None])
def python(request):
    return request.param or pytest.skip("scripts/test installs them with micromamba; $OTHER_PYTHONS lists more")


def test_a_run_has_a_verdict_a_trial_and_the_right_arithmetic_or_a_note(bench, python):
    run = bench.run("--", python, bench.write(SOURCE, prelude=PRELUDE)).expect("compute")
    assert [trial["failure"] for trial in run.report["step_trials"]["trials"]] == [None]
    if run.report["run"]["software"]["torch"][:4] in ("2.0.", "2.1."):
        assert "arithmetic" in run.stdout and "Not measured." in run.stdout and "FLOP" not in run.stdout
    else:
        assert run.report["model"]["arithmetic"]["flops_per_step"] == pytest.approx(FLOPS)


@pytest.mark.slow
def test_verify_tells_a_changed_update_from_an_unchanged_one(bench, python):
    bench.write(SOURCE, "before.py", PRELUDE)
    for old, new, status in (("square()", "pow(2)", 0), ("1e-3", "2e-3", 1)):
        script = bench.write(SOURCE.replace(old, new), prelude=PRELUDE)
        run = bench.run("--results-only", "--before", f"{python} before.py", "--", python, script, command="verify")
        assert run.status == status and run.report["verify"]["results"] != "unchecked", run
