"""A PIL loader with no DataLoader, which takes about four times as long as the model."""

import glob
import random

import numpy
import rig
import torch
from PIL import Image

paths = glob.glob("photos/*/*.jpg")


def load_batch() -> torch.Tensor:
    images = []
    for path in random.sample(paths, 8):
        image = Image.open(path).convert("RGB")
        image = image.rotate(random.uniform(-10, 10), Image.BILINEAR)
        images.append(numpy.array(image.resize((800, 600))))
    return torch.from_numpy(numpy.stack(images))


learner = rig.Learner(rig.Sleeper(110))
while True:
    learner.step(load_batch())
