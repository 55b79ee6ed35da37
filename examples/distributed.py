"""DistributedDataParallel.

stallcheck run -- torchrun --standalone --nproc-per-node 2 examples/distributed.py
"""

import os

import photos
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler


def main() -> None:
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu"
    torch.distributed.init_process_group("nccl" if has_gpus else "gloo")
    model = DistributedDataParallel(photos.classifier().to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    data = photos.dataset()
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=8, sampler=sampler)
    for epoch in range(100):
        sampler.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            optimizer.step()


if __name__ == "__main__":
    main()
