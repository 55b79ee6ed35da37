"""webdataset's usual pipeline: batches from the workers are taken apart, shuffled and batched again."""

import argparse
from pathlib import Path

import torch
import webdataset as wds
from torch import nn
from torchvision import transforms

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("root", type=Path)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--persistent", action="store_true")
    options = parser.parse_args()
    crop = transforms.Compose([transforms.RandomResizedCrop(64), transforms.ToTensor()])
    shards = wds.WebDataset([str(shard) for shard in options.root.glob("*.tar")], resampled=True, shardshuffle=False)
    samples = shards.shuffle(50).decode("pil").to_tuple("jpg", "cls").map_tuple(crop, int).batched(8)
    loader = wds.WebLoader(samples, batch_size=None, num_workers=options.workers, persistent_workers=options.persistent)
    loader = loader.unbatched().shuffle(32).batched(32)
    model = nn.Sequential(nn.Conv2d(3, 32, 3, 2), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.Flatten(), nn.Linear(14400, 4))
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step, (images, labels) in enumerate(loader, 1):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), torch.as_tensor(labels))
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
