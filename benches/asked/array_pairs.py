"""Pairs of arrays, 8 MB together, that never stay in the cache."""

import glob
import os

import numpy
import rig
import torch
from torch.utils.data import DataLoader


class Pairs(torch.utils.data.Dataset):
    paths = sorted(glob.glob(f"{os.environ['SLOW_DATA']}/*.npy"))

    def __len__(self) -> int:
        return 30_000

    def __getitem__(self, index: int) -> torch.Tensor:
        for half in range(2):
            with open(self.paths[(2 * index + half) % len(self.paths)], "rb") as file:
                array = numpy.load(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return torch.from_numpy(array[:4].copy())


rig.Learner(rig.Sleeper(150)).fit(DataLoader(Pairs(), batch_size=2, num_workers=2))
