"""A busy GPU whose memory is a fifth full."""

import fake_device
import rig
from torch.utils.data import DataLoader

fake_device.install()
rig.Learner(fake_device.Model(device=80)).fit(DataLoader(rig.Timed(cpu=0.5), batch_size=32, num_workers=2))
