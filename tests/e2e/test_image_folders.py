"""`--data` with the stock recipe, and in the default build."""

import os
import subprocess

import pytest


def test_the_default_build_trains_with_the_stock_recipe_and_refuses_the_tch_engine(bench):
    if "libtorch" in subprocess.run(["ldd", os.environ["STALLCHECK_BINARY"]], capture_output=True, text=True).stdout:
        pytest.skip("needs the default build")
    light = ["--model", "squeezenet1_1", "--image-size", 32, "--batch-size", 4, "--workers", 0, "--budget", "10s"]
    run = bench.run("--synthetic", *light, OMP_NUM_THREADS="1")
    assert run.status == 0 and run.report["run"]["engine"] == "python" and run.seconds("full_step") > 0, run
    refused = bench.run("--synthetic", "--engine", "tch")
    assert refused.status == 2 and "this build has no tch engine" in refused.stderr, refused


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--data", "missing"], "does not exist"),
        (["--data", "."], "no images in"),
        (["--data", ".", "--model", "resnet5O"], "resnet18, resnet34"),
        (["--data", "PHOTOS", "--device", "cuda:7"], "--device cuda:7"),
    ],
)
def test_what_cannot_work_gets_one_clear_line(bench, photos, flags, expected):
    run = bench.run("--engine", "python", *(photos((40, 40), 2) if flag == "PHOTOS" else flag for flag in flags))
    lines = [line for line in run.stderr.splitlines() if line != "starting"]
    assert (run.status, len(lines), run.stdout) == (2, 1, "") and expected in lines[0], run


def test_with_no_pytorch_one_line_says_what_to_install(bench, photos):
    (bench.folder / "torch.py").write_text("raise ImportError(name='torch')")
    run = bench.run("--engine", "python", "--data", photos((40, 40), 2), PYTHONPATH=str(bench.folder))
    assert run.status == 2 and run.stderr.splitlines()[-1].endswith("pip install torch torchvision"), run
