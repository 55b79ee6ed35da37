"""A training script with a planted fault. A sleeping model stands in for the GPU, except in `real`."""

from __future__ import annotations

import argparse
import contextlib
import glob
import itertools
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy
import rig
import torch
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader

BATCH_SIZE = 4
WARM_UP = 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workload")
parser.add_argument("--step", type=float, default=40, help="the model's milliseconds")
parser.add_argument("--fixed", action="store_true", help="remove the fault")
parser.add_argument("--workers", type=int)
parser.add_argument("--slower", choices=["loader", "model"], help="give that part of `real` 25%% more work")
parser.add_argument("--steps", type=int, help="stop after these, and print the seconds for one")
parser.add_argument("--traceml", action="store_true", help="with the edits that TraceML needs")
options = parser.parse_args()


def decode(path: str) -> Image.Image:
    return Image.open(path).convert("RGB")


def resize(image: Image.Image) -> Image.Image:
    return image.resize((112, 112))


def denoise(image: Image.Image) -> Image.Image:
    # Well beyond what two workers can keep up with, so that the right verdict does not depend on the CPU.
    return image.filter(ImageFilter.MedianFilter(9))


class Photos(rig.Timed):
    def __init__(self, folder: str, denoises: bool = False) -> None:
        super().__init__()
        self.paths, self.denoises = glob.glob(f"{os.environ['PLANTED_DATA']}/{folder}/*.jpg"), denoises

    def __getitem__(self, index: int) -> torch.Tensor:
        image = resize(decode(self.paths[index % len(self.paths)]))
        return torch.from_numpy(numpy.array(denoise(image) if self.denoises else image))


class Arrays(rig.Timed):
    def __init__(self) -> None:
        super().__init__()
        self.paths = glob.glob(f"{os.environ.get('SLOW_DATA', os.environ['PLANTED_DATA'] + '/arrays')}/*.npy")

    def __getitem__(self, index: int) -> torch.Tensor:
        with open(self.paths[index % len(self.paths)], "rb") as file:
            array = numpy.load(file)
            # As for data that is too large to stay cached.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return torch.from_numpy(array)


class Filtered(rig.Timed):
    image = Image.effect_noise((48, 48), 40)

    def __getitem__(self, index: int) -> torch.Tensor:
        for _ in range(5 if options.slower == "loader" else 4):
            image = self.image.filter(ImageFilter.MedianFilter(5))
        return torch.from_numpy(numpy.array(image)).float().expand(16, 48, 48)


def waiting(share_of_step: float, **more: int) -> rig.Timed:
    return rig.Timed(sleep=share_of_step * options.step / BATCH_SIZE, **more)


def make_loader() -> DataLoader:
    fixed = options.fixed
    if options.workload == "worker-restart":
        start = {"worker_init_fn": lambda _: time.sleep(0.8), "persistent_workers": fixed}
        return DataLoader(waiting(0.2, length=20 * BATCH_SIZE), BATCH_SIZE, num_workers=2, **start)
    data, workers = {
        "healthy": lambda: (rig.Timed(cpu=options.step / 16), 2),
        "logging": lambda: (waiting(0.2), 2),
        "validation": lambda: (waiting(0.0, length=20 * BATCH_SIZE), 0),
        "stall-5": lambda: (rig.Timed(cpu=options.step * 5 / 95 / BATCH_SIZE), 0),
        "stall-25": lambda: (rig.Timed(cpu=options.step * 25 / 75 / BATCH_SIZE), 0),
        "no-workers": lambda: (rig.Timed(cpu=options.step * 1.2 / BATCH_SIZE), 0),
        "one-worker": lambda: (waiting(3.0), 1),
        "slow-transform": lambda: (Photos("small", denoises=not fixed), 2),
        "large-photos": lambda: (Photos("small" if fixed else "large"), 2),
        "slow-disk": lambda: (Arrays(), 2),
        "real": lambda: (Filtered(), 0),
    }[options.workload]()
    return DataLoader(data, BATCH_SIZE, num_workers=workers if options.workers is None else options.workers)


def make_model() -> torch.nn.Module:
    if options.workload != "real":
        return rig.Sleeper(options.step)
    torch.set_num_threads(1)
    layers = 10 if options.slower == "model" else 8
    return torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, 3, padding=1) for _ in range(layers)))


def log_metrics() -> None:
    rig.burn(options.step)


def validate() -> None:
    rig.nap(20 * options.step)


def batches(loader: DataLoader) -> Iterator[Any]:
    for epoch in itertools.count(1):
        yield from loader
        if options.workload == "validation" and not (options.fixed and epoch % 5):
            validate()


learner, traced = rig.Learner(make_model()), lambda _: contextlib.nullcontext()
if options.traceml:
    import traceml_ai

    traceml_ai.init(mode="auto")
    traced = traceml_ai.trace_step

for step, batch in enumerate(batches(make_loader())):
    if step == 0:
        print("first batch at", time.time(), flush=True)
    if step == WARM_UP:
        began = time.perf_counter()
    if step - WARM_UP == options.steps:
        print("seconds a step", (time.perf_counter() - began) / options.steps)
        break
    with traced(learner.model):
        learner.step(batch)
        if options.workload == "logging" and not (options.fixed and step % 50):
            log_metrics()
