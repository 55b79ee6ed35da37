"""A loop with no DataLoader.

stallcheck run examples/handwritten_loader.py
"""

from __future__ import annotations

import random

import photos
import torch

data = photos.dataset()


def load_batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = zip(*(data[index] for index in random.sample(range(len(data)), size)))
    return torch.stack(images), torch.tensor(labels)


model = photos.classifier()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in range(100_000):
    images, labels = load_batch(8)
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
