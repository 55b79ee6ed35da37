"""A plain PyTorch loop that saves checkpoints.

stallcheck fix examples/plain_loop.py
"""

from pathlib import Path

import photos
import torch
from torch.utils.data import DataLoader


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = photos.classifier().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    loader = DataLoader(photos.dataset(), batch_size=8, shuffle=True)
    Path("checkpoints").mkdir(exist_ok=True)
    for _ in range(100):
        for step, (images, labels) in enumerate(loader):
            loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 100 == 0:
                torch.save(model.state_dict(), "checkpoints/last.pt")


if __name__ == "__main__":
    main()
