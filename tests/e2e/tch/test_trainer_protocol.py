"""Plays the supervisor against the tch trainer in $STALLCHECK_BINARY."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

BINARY = os.environ["STALLCHECK_BINARY"]
FIXTURES = Path(__file__).parents[2] / "fixtures" / "images"
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
ENVIRONMENT["CUDA_VISIBLE_DEVICES"] = ""

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="uses a Unix socket and ldd"),
    pytest.mark.filterwarnings("ignore:.*torch.jit"),
]


class Trainer:
    def __init__(self, channel):
        self.channel = channel

    def until(self, *last):
        events = []
        while not events or events[-1]["event"] not in (*last, "failed"):
            events.append(json.loads(self.channel.readline()))
        return events

    def order(self, **order):
        self.channel.write(json.dumps(order) + "\n")
        self.channel.flush()
        return self.until("window", "configured")

    def run(self, stage, batches, discard=0, profile=False, continues=False):
        return self.order(
            order="run",
            stage=stage,
            batches=batches,
            discard=discard,
            profile=profile,
            continues=continues,
            alone=False,
        )


@contextlib.contextmanager
def started(folder, **options):
    """Yields the trainer and its `ready` or `failed` event. It must leave quietly once the channel closes."""
    defaults = {"model": "squeezenet1_1", "batch_size": 2, "workers": 2, "image_size": 32, "device": "cpu"}
    options = {"data": str(folder), "amp": False, **defaults, **options}
    with tempfile.TemporaryDirectory() as private, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{private}/channel")
        listener.listen()
        listener.settimeout(60)
        environment = {**ENVIRONMENT, "STALLCHECK_CHANNEL": f"{private}/channel"}
        command = [BINARY, "__trainer", json.dumps(options)]
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                with listener.accept()[0] as connection, connection.makefile("rw") as channel:
                    connection.settimeout(60)
                    trainer = Trainer(channel)
                    yield trainer, trainer.until("ready")[-1]
                errors = process.communicate(timeout=60)[1]
                assert process.returncode == 0 and "panicked" not in errors, errors
            finally:
                process.kill()


def of_kind(kind, events):
    return [event for event in events if event["event"] == kind]


@pytest.fixture
def photos(tmp_path):
    for name in "abc":
        (tmp_path / "photos" / name).mkdir(parents=True)
        shutil.copy(FIXTURES / "baseline.jpg", tmp_path / "photos" / name)
    return tmp_path / "photos"


def test_libtorch_is_found_and_its_cuda_half_is_linked():
    subprocess.run([BINARY, "--version"], env={}, check=True, capture_output=True)
    libraries = subprocess.run(["ldd", BINARY], env=ENVIRONMENT, capture_output=True, text=True, check=True).stdout
    found = dict(line.split()[0:3:2] for line in libraries.splitlines() if "=>" in line)
    assert "not found" not in libraries
    has_cuda = Path(found["libtorch_cpu.so"]).with_name("libtorch_cuda.so").exists()
    assert ("libtorch_cuda.so" in found) == has_cuda


def test_every_order_is_carried_out(photos):
    (photos / "a" / "broken.jpg").write_text("<html>")
    with started(photos, device="auto") as (trainer, ready):
        loader, model = ready["facts"]["loader"], ready["facts"]["model"]
        assert (loader["kind"], loader["batch_shape"], loader["batches_per_epoch"]) == ("built_in", [2, 3, 32, 32], 2)
        assert (model["devices"], model["precision"], model["trains"]) == (["cpu"], "float32", True)
        assert torch.__version__.startswith(ready["facts"]["software"]["torch"])

        full = trainer.run("full_step", 8, discard=loader["queue_depth"])
        times = full[-1]["times"]
        assert (times["batches"], times["samples"]) == (8, 16) and 0 < times["wait"] < times["seconds"]
        assert [work["worker"] for work in of_kind("work", full)] == [0, 1]
        assert sum(work["batches"] for work in of_kind("work", full)) >= 8 + loader["queue_depth"]
        assert [Path(image["path"]).name for image in of_kind("skipped_image", full)] == ["broken.jpg"]

        cached = trainer.run("cached_batch", 8, profile=True)
        parts = dict(of_kind("profile", cached)[0]["step_parts"])
        assert list(parts) == ["transfer", "forward", "backward", "optimizer", "rest"]
        assert sum(parts.values()) == pytest.approx(cached[-1]["times"]["seconds"])
        assert cached[-1]["times"]["wait"] == 0
        assert sum(work["batches"] for work in of_kind("work", cached)) <= loader["queue_depth"]

        drained = trainer.run("loader_only", 20, profile=True, continues=True)
        assert dict(of_kind("profile", drained)[0]["loader_parts"])["decode"] > 0
        assert not of_kind("skipped_image", drained) and drained[-1]["facts"] is None

        refusal = "the tch engine can change only its number of workers"
        for changes, error, workers, numbers in [
            ([{"id": "workers", "value": 3}], None, 3, [0, 1, 2]),
            ([{"id": "cap_threads"}], refusal, 2, [0, 1]),
            ([{"id": "workers", "value": 0}], None, 0, [None]),
            ([], None, 2, [0, 1]),
        ]:
            assert trainer.order(order="configure", changes=changes) == [{"event": "configured", "error": error}]
            events = trainer.run("full_step", 1)
            assert [work["worker"] for work in of_kind("work", events)] == numbers
            assert events[-1]["facts"]["loader"]["workers"] == workers


@pytest.mark.parametrize("model", ["resnet18", "vgg11_bn", "densenet121", "efficientnet_b0", "mobilenet_v2"])
@pytest.mark.slow
def test_each_family_trains_on_one_small_image(photos, model):
    with started(photos, model=model, batch_size=1, image_size=40) as (trainer, ready):
        assert ready["facts"]["model"]["name"] == model
        assert trainer.run("full_step", 1)[-1]["times"]["samples"] == 1


class StopsOnceTrained(torch.nn.Module):
    """Has fewer outputs than there are classes, returns a tuple and edits its input."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(3, 2, bias=False)
        torch.nn.init.zeros_(self.head.weight)
        self.steps = 0

    def forward(self, images):
        assert images.max() < 50, "edits piled up"
        self.steps += 1
        if self.steps > 4 and bool(self.head.weight.any()):
            raise ValueError("the weights have moved")
        return self.head(images.add_(100).mean((2, 3))), images


def test_a_script_really_trains_and_its_error_is_passed_on(photos, tmp_path):
    torch.jit.script(StopsOnceTrained()).save(tmp_path / "model.pt")
    with started(photos, model=str(tmp_path / "model.pt"), batch_size=3) as (trainer, _):
        assert trainer.run("cached_batch", 3)[-1]["event"] == "window"
        failed = trainer.run("full_step", 1)[-1]
        assert failed["fault"] == "script" and failed["message"].endswith("the weights have moved")


@pytest.mark.parametrize(
    ("options", "fault", "words"),
    [
        ({"device": "cuda:1"}, "usage", "no CUDA GPU"),
        ({"device": "tpu"}, "usage", "the choices are"),
        ({"amp": True}, "usage", "--amp needs a CUDA GPU"),
        ({"model": "resnet51"}, "usage", "resnet50, resnet101"),
        ({"model": __file__}, "usage", "as TorchScript"),
        ({"image_size": 4}, "usage", "--image-size 4 is too small"),
        ({"data": "no such folder"}, "usage", "does not exist"),
        # More bytes than a process has addresses, so no memory is taken.
        ({"image_size": 200_000_000}, "out_of_memory", "lower --batch-size"),
    ],
)
def test_a_fault_is_one_line(photos, options, fault, words):
    with started(photos, **options) as (_, failed):
        assert failed["fault"] == fault and words in failed["message"] and "\n" not in failed["message"]


def test_a_script_that_cannot_take_the_images_is_bad_usage(photos, tmp_path):
    torch.jit.script(torch.nn.Linear(5, 2)).save(tmp_path / "model.pt")
    with started(photos, model=str(tmp_path / "model.pt")) as (_, failed):
        assert failed["fault"] == "usage" and "2x3x32x32" in failed["message"] and "shapes" in failed["message"]


def test_a_folder_with_no_readable_image_is_bad_usage(tmp_path):
    (tmp_path / "empty.jpg").touch()
    with started(tmp_path) as (_, failed):
        assert failed["fault"] == "usage" and "empty.jpg: the file is empty" in failed["message"]
