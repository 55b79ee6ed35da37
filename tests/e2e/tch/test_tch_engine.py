"""`--data` and `--synthetic`, with real training in tch."""

from pathlib import Path

import pytest

LIGHT = ["--model", "squeezenet1_1", "--image-size", 32, "--batch-size", 4]
# Beside other work, threads that spin for each other make a step take seconds.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@pytest.mark.alone
def test_resnet50_on_small_images_is_compute_and_broken_images_are_named(bench, photos, gpu):
    folder = photos((64, 64), 24)
    (folder / "class0/broken.jpg").write_bytes(b"\xff\xd8 no picture")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    flags = ["--model", "resnet50", "--image-size", 64, "--batch-size", 4, "--device", "cpu"]
    run = bench.run("--data", folder, *flags).expect("compute")
    assert run.report["run"]["engine"] == "tch" and "not yours" in run.verdict["caveats"][0]
    assert {"forward", "backward"} <= {part["name"] for part in run.report["breakdown"]["step"]}
    assert run.report["run"]["skipped_image_count"] == 1 and "broken.jpg" in run.stdout
    assert next(iter(run.causes)) == "not_on_gpu" and run.verdict["limited_by"] == "cpu"
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_an_image_folder_trains_on_the_gpu_and_reads_its_load(bench, photos, gpu):
    flags = ["--model", "resnet18", "--image-size", 64, "--batch-size", 16, "--amp"]
    run = bench.run("--data", photos((64, 64), 64), *flags, STANDIN_SLOWDOWN="100").expect("compute")
    assert run.report["run"]["model"]["devices"] == ["cuda:0"] and run.verdict["limited_by"] == "gpu"


@pytest.mark.alone
@pytest.mark.slow
def test_a_light_model_on_large_photos_is_data_loading(bench, photos):
    run = bench.run("--data", photos((2400, 1800), 40), *LIGHT).expect("data_loading")
    assert "oversized_images" in run.causes and "decode" in {part["name"] for part in run.report["breakdown"]["loader"]}


@pytest.mark.alone
@pytest.mark.slow
def test_a_slow_disk_is_disk_io(bench, photos):
    under = [
        Path(__file__).parents[2] / "tools/slow-disk",
        0.3,
        photos((160, 120), 1000),
        "sh",
        "-c",
        'exec "$@" --data "$SLOW_DATA"',
        "sh",
    ]
    assert "slow_storage" in bench.run(*LIGHT, "--workers", 1, under=under, **ONE_THREAD).expect("disk_io").causes


@pytest.mark.slow
def test_tuning_sweeps_the_batch_size(bench, photos):
    run = bench.run(
        "--data", photos((40, 40), 8), "--image-size", 32, "--batch-size", 4, "--workers", 0, "--tune", **ONE_THREAD
    ).expect("compute")
    sweep = run.report["tuning"]["sweep"]
    assert [point["batch_size"] for point in sweep] == [4, 2, 8, 16]
    assert all(point["samples_per_second"] > 0 and point["peak_memory_bytes"] > 1e7 for point in sweep)


def test_synthetic_needs_no_data(bench):
    run = bench.run("--synthetic", *LIGHT, "--budget", "30s", **ONE_THREAD)
    assert run.status == 0 and run.seconds("full_step") > 0 and run.report["data"]["images"]["width"] == 640, run


def test_an_absent_device_gets_one_clear_line(bench, photos):
    run = bench.run("--data", photos((40, 40), 2), "--device", "cuda:7")
    lines = [line for line in run.stderr.splitlines() if line != "starting"]
    assert (run.status, len(lines), run.stdout) == (2, 1, "") and "--device cuda:7" in lines[0], run
