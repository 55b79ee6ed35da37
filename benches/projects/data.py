"""Generates the projects' data sets."""

from __future__ import annotations

import io
import shutil
import tarfile
from pathlib import Path

import matplotlib
import nibabel
import numpy
from PIL import Image

LARGE = (960, 720)


def photo(seed: int, size: tuple[int, int]) -> Image.Image:
    """Smooth areas and grain, so that it decodes as a photograph does."""
    random = numpy.random.default_rng(seed)
    smooth = Image.fromarray(random.integers(0, 255, (12, 16, 3), dtype="uint8")).resize(size, Image.BICUBIC)
    return Image.blend(smooth, Image.effect_noise(size, 40).convert("RGB"), 0.15)


def photos(folder: Path, size: tuple[int, int] = LARGE) -> None:
    made = [photo(seed, LARGE).resize(size) for seed in range(16)]
    for index in range(320):
        (folder / str(index % 4)).mkdir(parents=True, exist_ok=True)
        made[index % 16].save(folder / f"{index % 4}/{index}.jpg", quality=90)


def shards(folder: Path, source: Path) -> None:
    folder.mkdir()
    files = sorted(source.glob("*/*.jpg"))
    for number in range(4):
        with tarfile.open(folder / f"{number}.tar", "w") as shard:
            for file in files[number::4]:
                shard.add(file, file.name)
                label = tarfile.TarInfo(f"{file.stem}.cls")
                label.size = 1
                shard.addfile(label, io.BytesIO(file.parent.name.encode()))


def boxes(folder: Path) -> None:
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(64):
            photo(index, (320, 240)).save(folder / f"images/{split}/{index}.jpg")
            (folder / f"labels/{split}/{index}.txt").write_text(f"{index % 2} 0.5 0.5 0.3 0.4\n0 0.2 0.3 0.2 0.2\n")
    (folder / "data.yaml").write_text(f"path: {folder}\ntrain: images/train\nval: images/val\nnames: [cat, dog]\n")


def ultralytics_settings(folder: Path) -> None:
    """With a font in place, which it would otherwise download."""
    folder.mkdir(parents=True)
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), folder / "Arial.ttf")


def volumes(folder: Path, suffix: str) -> None:
    folder.mkdir()
    for index in range(24):
        image = numpy.random.default_rng(index).normal(500, 40, (128, 128, 64)).astype("int16")
        for name, voxels in (("image", image), ("label", (image > 560).astype("uint8"))):
            nibabel.save(nibabel.Nifti1Image(voxels, numpy.eye(4)), folder / f"{name}{index}{suffix}")


def resized(folder: Path, short_side: int) -> str:
    """The name of a smaller copy of `photos`, beside which lies one of `shards`."""
    name = f"photos{short_side}"
    if not (folder / name).exists():
        photos(folder / name, (short_side * LARGE[0] // LARGE[1], short_side))
        shards(folder / f"{name}-shards", folder / name)
    return name


def generate(folder: Path) -> None:
    photos(folder / "photos")
    shards(folder / "photos-shards", folder / "photos")
    boxes(folder / "boxes")
    ultralytics_settings(folder / "settings/Ultralytics")
    volumes(folder / "volumes", ".nii.gz")
    volumes(folder / "plain-volumes", ".nii")
