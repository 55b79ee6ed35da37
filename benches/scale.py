"""How long `stallcheck fix` takes on 1,600 photos and on 160,000, without making the final copy."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
from PIL import Image

COUNTS, ORIGINALS, MOST_RATIO = (1600, 160_000), 64, 2.0
TRANSFORMS = {"fixed resize": "T.Resize(128), T.RandomCrop(96)", "random crop": "T.RandomResizedCrop(64)"}
SCRIPT = """\
import time, torch
from torchvision import datasets, transforms as T
class Model(torch.nn.Linear):
    def forward(self, images):
        time.sleep(0.03)
        return super().forward(images.flatten(1)[:, :16])
torch.set_num_threads(1)
photos = datasets.ImageFolder("{folder}", T.Compose([{steps}, T.ToTensor()]))
loader = torch.utils.data.DataLoader(photos, 16, shuffle=True, num_workers=2, persistent_workers=True)
model = Model(16, 4)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
for epoch in range(1000):
    for images, labels in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
"""


def write_photos(folder: Path) -> None:
    """Hard links to a few files, so that they take no space."""
    for number in range(ORIGINALS):
        coarse = numpy.random.default_rng(number).integers(0, 255, (12, 16, 3), "uint8")
        Image.fromarray(coarse).resize((1440, 1080), Image.BICUBIC).save(folder / f"{number}.jpg", quality=90)
    for count in COUNTS:
        for number in range(count):
            path = folder / f"photos{count}/class{number % 4}/{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            os.link(folder / f"{number % ORIGINALS}.jpg", path)


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    binary, missed = parser.parse_args().binary, []
    print("| Transform | Photos | Changes | Claimed | Time |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_photos(folder)
        for name, steps in TRANSFORMS.items():
            seconds, gains = [], []
            for count in COUNTS:
                (folder / "train.py").write_text(SCRIPT.format(folder=f"photos{count}", steps=steps))
                words = [binary, "fix", "--approximate", "--json", "report.json", "--", sys.executable, "train.py"]
                began = time.monotonic()
                subprocess.run(words, cwd=folder, capture_output=True, check=True)
                seconds.append(time.monotonic() - began)
                fix = json.loads((folder / "report.json").read_text())["fix"]
                gains.append(fix["measured_speedup"])
                changes = ", ".join(f"`{change['setting']['id']}`" for change in fix["changes"])
                print(f"| {name} | {count:,} | {changes} | {gains[-1]:.1f}x | {seconds[-1]:.0f} s |", flush=True)
            missed += [name] * (seconds[1] > MOST_RATIO * seconds[0] or min(gains) <= 1)
    return f"A target was missed: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main())
