"""A GPU that is busy 86% of the time, behind a loader with two workers."""

import fake_device
import rig
from torch.utils.data import DataLoader

fake_device.install()
learner = rig.Learner(fake_device.Model(device=172))
for batch in DataLoader(rig.Timed(length=1_000_000, cpu=2), batch_size=16, num_workers=2):
    learner.step(batch)
    fake_device.synchronize()
    rig.burn(28)
