"""The stock torchvision recipe on a list of images: what `--engine python` measures."""

from __future__ import annotations

import json
import os
import sys
import warnings
from typing import Any

from stallcheck_probe import link

try:
    import torch
    import torchvision
    from PIL import Image
    from torchvision import transforms
except ImportError as error:
    link.fail("usage", f"{sys.executable} has no {error.name}; install it: python -m pip install torch torchvision")

# In a row, before the whole folder counts as unreadable.
MAX_BROKEN = 200


class Images:
    def __init__(self, images: list[tuple[str, int]], size: int, max_pixels: int) -> None:
        self.images, self.max_pixels = images, max_pixels
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(size),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        for offset in range(min(MAX_BROKEN, len(self.images))):
            path, label = self.images[(index + offset) % len(self.images)]
            try:
                image = self.decode(path)
            except Exception as error:
                link.send("skipped_image", path=path, reason=str(error).split(" <")[0])
            else:
                return self.transform(image), label
        link.fail("usage", f"no image could be read, {os.path.basename(path)} among them; check that the files open")

    def decode(self, path: str) -> Any:
        with open(path, "rb") as file:
            image = Image.open(file)
            if image.width * image.height > self.max_pixels:
                raise ValueError(f"{image.width}x{image.height} is over the limit of {self.max_pixels:,} pixels")
            return image.convert("RGB")


def choose_device(name: str) -> Any:
    cuda, mps = torch.cuda.device_count() if torch.cuda.is_available() else 0, torch.backends.mps.is_available()
    device = torch.device(("cuda" if cuda else "mps" if mps else "cpu") if name == "auto" else name)
    if (device.type == "cuda" and (device.index or 0) >= cuda) or (device.type == "mps" and not mps):
        link.fail("usage", f"--device {name}: PyTorch {torch.__version__} sees no such device; try --device auto")
    return device


def build_model(name: str, classes: int) -> Any:
    if not os.path.isfile(name):
        return torchvision.models.get_model(name, num_classes=max(classes, 2))
    try:
        return torch.jit.load(name, map_location="cpu")
    except (RuntimeError, ValueError):
        link.fail("usage", f"--model {name} is not a TorchScript file; save one with torch.jit.script(model).save(...)")


def main() -> None:
    warnings.simplefilter("ignore")
    with open(sys.argv[1], encoding="utf-8") as file:
        job = json.load(file)
    options, images = (
        job["options"],
        [(os.fsdecode(bytes(p)) if isinstance(p, list) else p, c) for p, c in job["images"]],
    )
    device = choose_device(options["device"])
    if options["amp"] and device.type != "cuda":
        link.fail("usage", "--amp needs a CUDA device; leave it out")
    torch.backends.cudnn.benchmark = True
    model = build_model(options["model"], job["classes"]).to(device).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    scaler = torch.cuda.amp.GradScaler(enabled=options["amp"])
    loader = torch.utils.data.DataLoader(
        Images(images * -(-options["batch_size"] // len(images)), options["image_size"], job["max_pixels"]),
        batch_size=options["batch_size"],
        shuffle=True,
        drop_last=True,
        num_workers=options["workers"],
        persistent_workers=options["workers"] > 0,
        pin_memory=device.type == "cuda",
    )
    while True:
        for inputs, labels in loader:
            inputs, labels = inputs.to(device, non_blocking=True), labels.to(device, non_blocking=True)
            with torch.autocast("cuda", enabled=options["amp"]):
                outputs = model(inputs)
                loss = torch.nn.functional.cross_entropy(outputs, labels % outputs.shape[1])
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()


if __name__ == "__main__":
    main()
