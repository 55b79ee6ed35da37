"""A busy GPU whose memory is a fifth full."""

import on_device
import rig
import torch
from torch.utils.data import DataLoader

ballast = torch.empty(4_500_000_000, dtype=torch.uint8, device="cuda")
rig.Learner(on_device.Model(device=80)).fit(DataLoader(rig.Timed(cpu=0.5), batch_size=32, num_workers=2))
