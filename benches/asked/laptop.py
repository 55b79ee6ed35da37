"""A GPU that is busy 86% of the time, behind a loader with two workers."""

import on_device
import rig
import torch
from torch.utils.data import DataLoader

learner = rig.Learner(on_device.Model(device=172))
for batch in DataLoader(rig.Timed(length=1_000_000, cpu=2), batch_size=16, num_workers=2):
    learner.step(batch)
    torch.cuda.synchronize()
    rig.burn(28)
