"""What the examples share: generated photos with a costly augmentation, and a small classifier."""

from __future__ import annotations

import torch
from PIL import Image, ImageFilter
from torch import nn
from torchvision import datasets, transforms


def denoise(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.MedianFilter(5))


def dataset(size: int = 2000) -> datasets.FakeData:
    augment = transforms.Compose([denoise, transforms.RandomCrop(64), transforms.ToTensor()])
    return datasets.FakeData(size, (3, 96, 96), num_classes=10, transform=augment)


def classifier() -> nn.Module:
    torch.set_num_threads(1)
    return nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 16 * 16, 10))
