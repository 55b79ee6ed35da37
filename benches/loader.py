"""Prints the images a second of torchvision's ImageFolder and DataLoader. loader.rs runs it."""

import sys
import time

from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms


def images_per_second(folder: str, side: int, batch_size: int, workers: int, batches: int) -> float:
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(side),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    images = datasets.ImageFolder(folder, transform)
    # One long epoch, so that starting workers is not held against it.
    sampler = RandomSampler(images, num_samples=100 * batches * batch_size)
    stream = iter(DataLoader(images, batch_size, sampler=sampler, num_workers=workers))
    for _ in range(2 * workers):
        next(stream)
    started = time.perf_counter()
    for _ in range(batches):
        next(stream)
    return batches * batch_size / (time.perf_counter() - started)


if __name__ == "__main__":
    print(images_per_second(sys.argv[1], *map(int, sys.argv[2:])))
