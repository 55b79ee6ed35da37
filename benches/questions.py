"""Usage: questions.py BINARY [NAME...]

Prints a real report for each question in docs/questions.md, from the scripts in asked/. Needs root and a C compiler.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
from harness import ROOT
from PIL import Image

sys.path.append(str(ROOT / "tests"))
from gpu_stand_in import library

SLOWS_DOWN = ["sh", "-c", '(sleep 25; $SLOW_DISK_SET_RATE 40) & exec "$@"', "sh"]


def prepare(folder: Path) -> None:
    shutil.copytree(ROOT / "benches/asked", folder, dirs_exist_ok=True)
    for part in ("photos/all", "pairs"):
        (folder / part).mkdir(parents=True)
    photo = Image.merge("RGB", [Image.effect_noise((480, 360), 30) for _ in "rgb"]).resize((1440, 1080))
    photo.save(folder / "photos/all/0.jpg", quality=90)
    for index in range(1, 4000):
        os.link(folder / "photos/all/0.jpg", folder / f"photos/all/{index}.jpg")
    for index in range(120):
        numpy.save(folder / f"pairs/{index}.npy", numpy.ones(1_000_000, "float32"))
    os.sync()


def main(folder: Path, device: dict[str, str], binary: str, *names: str) -> None:
    run = [Path(binary).resolve(), "run"]
    on_gpu = ["env", *map("=".join, device.items())]
    commands = {
        "laptop": [*on_gpu, "WSL_DISTRO_NAME=Ubuntu", *run],
        "array_pairs": [ROOT / "tests/tools/slow-disk", "400", "pairs", *SLOWS_DOWN, *run, "--soak", "30s"],
        "large_photos": run,
        "handwritten": [*run, "--loader", "load_batch"],
        "batch_size": [*on_gpu, *run],
    }
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests/workloads")}
    prepare(folder)
    for name in names or commands:
        print(f"\n== {name}", flush=True)
        subprocess.run([*commands[name], "--", sys.executable, f"{name}.py"], cwd=folder, env=environment, check=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, library.device(library.build(Path(name))) as device:
        main(Path(name), device, *sys.argv[1:])
