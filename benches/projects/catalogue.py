"""The projects: how each is started, how it shows its progress, and how a user would apply a piece of advice to it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

import data

SCRIPTS = Path(__file__).resolve().parent / "scripts"


@dataclass
class Project:
    #: With `{data}` for the name of the folder of photos.
    command: str
    #: A pattern for a line that it prints at regular steps, and the steps from one to the next.
    mark: str
    steps: int
    #: For a pattern in the advice, the arguments that carry it out.
    changes: dict[str, str]
    environment: dict[str, str] = field(default_factory=dict)
    #: What an expert would do and keep the results: further arguments, and the short side of a copy of the photos.
    by_hand: tuple[str, int | None] | None = None

    def words(self, photos: str = "photos", more: str = "") -> list[str]:
        return [word.format(data=photos, scripts=SCRIPTS.name) for word in f"{self.command} {more}".split()]

    def following(self, advice: str, folder: Path) -> list[str] | None:
        """The command with the advice applied, or None where it names nothing that can be done here."""
        found = [match.expand(more) for pattern, more in self.changes.items() if (match := re.search(pattern, advice))]
        if (side := re.search(r"to (\d+) pixels on the short side", advice)) and "{data}" in self.command:
            return self.words(data.resized(folder, int(side[1])))
        return self.words(more=" ".join(found)) if found else None


WORKERS, PERSISTENT = r"\bnum_workers=(\d+)", r"\bpersistent_workers=True"
KERAS = "python {scripts}/keras_photos.py {data}"
PROJECTS = {
    "ultralytics": Project(
        "yolo detect train model=yolo11n.yaml data=boxes/data.yaml imgsz=128 batch=8 epochs=1000 plots=False",
        r"Epoch\s+GPU_mem",
        8,
        {r"\bval=False": "val=False", r"\bsave=False": "save=False", r"\bworkers=(\d+)": r"workers=\1"},
        by_hand=("cache=ram", None),
    ),
    "lightning": Project(
        "python {scripts}/lightning_cli.py fit --data.root {data} --trainer.max_epochs 1000",
        "epoch done",
        20,
        {WORKERS: r"--data.num_workers \1", PERSISTENT: "--data.persistent_workers true"},
        by_hand=("", 162),
    ),
    "trainer": Project(
        "python {scripts}/trainer_text.py --output_dir out --report_to none --use_cpu --num_train_epochs 100 "
        "--logging_steps 100 --eval_strategy steps --eval_steps 20",
        r"'loss'",
        100,
        {
            "a fifth as often.*eval_steps": "--eval_steps 100",
            r"dataloader_num_workers=(\d+)": r"--dataloader_num_workers \1",
        },
    ),
    "keras-pydataset": Project(
        KERAS,
        r"^Epoch \d",
        20,
        {r"\bworkers=(\d+)": r"--workers \1", "use_multiprocessing=True": "--multiprocessing"},
        {"KERAS_BACKEND": "jax"},
        by_hand=("", 64),
    ),
    "keras-tf-data": Project(
        f"{KERAS} --tf-data",
        r"^Epoch \d",
        20,
        {"num_parallel_calls": "--parallel", r"\.prefetch": "--prefetch", r"\.cache\(": "--cache"},
        {"KERAS_BACKEND": "tensorflow"},
        by_hand=("--parallel --prefetch --cache", None),
    ),
    "webdataset": Project(
        "python {scripts}/webdataset_shards.py {data}-shards",
        r"^step \d",
        10,
        {WORKERS: r"--workers \1", PERSISTENT: "--persistent"},
        by_hand=("", 162),
    ),
    "monai": Project(
        "python -m monai.bundle run --config_file {scripts}/monai_bundle.yaml",
        r"Iter: 1/",
        12,
        {WORKERS: r"--num_workers \1", PERSISTENT: "--persistent_workers True", "uncompressed": "--root plain-volumes"},
        by_hand=("--root plain-volumes", None),
    ),
    "geometric": Project(
        "python {scripts}/geometric_graphs.py",
        r"^epoch \d",
        20,
        {WORKERS: r"--workers \1", PERSISTENT: "--persistent", "precompute and store": "--precompute"},
        by_hand=("--precompute", None),
    ),
}
