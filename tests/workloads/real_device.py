"""Real training with a planted bottleneck, for scripts/gpu-check. With `--time` it prints its own step time."""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

kind, has_gpu = sys.argv[1], torch.cuda.is_available()
device = "cuda" if has_gpu and kind != "left-on-cpu" else "cpu"


class Rows(Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        until = time.perf_counter() + (0.02 if kind == "data-bound" else 0)
        while time.perf_counter() < until:
            pass
        return torch.ones(16)


class Tall(nn.Module):
    """Repeats each row, so that the work on the device does not depend on the loader's."""

    def __init__(self, rows, width, depth):
        super().__init__()
        self.rows = rows
        self.layers = nn.Sequential(nn.Linear(16, width), *(nn.Linear(width, width) for _ in range(depth)))

    def forward(self, x):
        return self.layers(x.repeat(self.rows, 1))


def main():
    heavy = (1024, 4096, 6) if device == "cuda" else (64, 512, 6)
    model = Tall(*{"data-bound": (1, 64, 2), "launch-bound": (1, 16, 200)}.get(kind, heavy)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    marks = []
    for batch in DataLoader(Rows(), batch_size=4, pin_memory=device == "cuda"):
        optimizer.zero_grad()
        model(batch.to(device, non_blocking=True)).mean().backward()
        optimizer.step()
        if "--time" in sys.argv:
            marks.append(torch.cuda.Event(enable_timing=True) if device == "cuda" else time.perf_counter())
            if device == "cuda":
                marks[-1].record()
            if len(marks) == 50:
                break
    if device == "cuda":
        torch.cuda.synchronize()
    print((marks[9].elapsed_time(marks[-1]) / 1000 if device == "cuda" else marks[-1] - marks[9]) / 40)


if __name__ == "__main__":
    main()
