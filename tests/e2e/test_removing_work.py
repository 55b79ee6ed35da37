"""The patches that cache, memoise and prefetch, for many shapes of script. Each gives the batches that it gave."""

import json
import os
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from conftest import ROOT
from PIL import Image

PRELUDE = """\
import os, random, time, cv2, numpy as np, torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms as T
def slowly(value):
    time.sleep(0.01)
    return value
PATHS = [f"../photos/class{index % 2}/{index}.jpg" for index in range(6)]
SHRINK = T.Compose([T.Resize(20), T.RandomCrop(16), T.ToTensor()])
"""
DATASET = """
class Data(torch.utils.data.Dataset):
    def __init__(self):
        self.paths, self.transform, self.size, self.count = PATHS, SHRINK, 8, 0
        self.rng = np.random.default_rng(0)
    def __len__(self):
        return len(self.paths)
    def __getitem__(self, index):
{}
loader = DataLoader(Data(), batch_size=3)
"""
ALBUMENTATIONS = """
import albumentations as A
AUGMENT = A.Compose([A.{}, A.RandomCrop(16, 16), A.HorizontalFlip()], seed=0)
"""
CACHE, MEMOISE, PREFETCH = {"id": "cache_samples"}, {"id": "memoise"}, {"id": "prefetch", "value": 2}


def item(body, expected, more=""):
    """`expected` is text that the patched script holds, or None for no edit."""
    return CACHE, textwrap.dedent(more) + DATASET.format(textwrap.indent(textwrap.dedent(body), " " * 8)), expected


def loop(body, expected):
    head = "def read(paths):\n    return np.array([len(path) + int(path[-5]) for path in paths])\nbatches = []\n"
    return PREFETCH, head + textwrap.dedent(body), expected


CASES = {
    "an image folder": (
        CACHE,
        "loader = DataLoader(torch.utils.data.Subset(datasets.ImageFolder('../photos', SHRINK), range(6)), 3)",
        "CachedImageFolder('../photos'",
    ),
    "an image folder that crops first": (
        CACHE,
        "loader = DataLoader(datasets.ImageFolder('../photos', T.Compose([T.RandomResizedCrop(9), T.ToTensor()])), 3)",
        None,
    ),
    "a guarded transform": item(
        """
        image = Image.open(self.paths[index]).convert("RGB")
        label = index % 2
        if self.transform is not None:
            image = self.transform(image)
        return image, label
        """,
        "image = other_steps(image)",
    ),
    "a transform in the return": item(
        'return self.transform(Image.open(self.paths[index]).convert("RGB")), index',
        "return other_steps(load_sample(self.paths[index], first_steps)), index",
    ),
    "the image's size is read before the transform": item(
        """
        image = Image.open(self.paths[index]).convert("RGB")
        width = image.width + random.random()
        return self.transform(image), width
        """,
        "width = image.width",
    ),
    "an edit in place after the fixed part": item(
        """
        try:
            values = slowly(np.array(Image.open(self.paths[index]).resize((self.size, 4)), float))
            bright = values.mean() > 100
        except OSError:
            raise
        values *= self.rng.uniform(1, 2)
        return values, bright
        """,
        "= load_sample(self.paths[index], self)",
    ),
    "a file that native code opens": item(
        """
        name = self.paths[index]
        image = cv2.resize(cv2.imread(f"./{name}"), (8, 8))
        return image + np.uint8(random.randrange(9))
        """,
        'cv2.imread(sample_cache.source(f"./{name}"))',
    ),
    "a whole function": item(
        "return thumbnail(self.paths[index]) * random.random()",
        "@sample_cache.cached\ndef thumbnail(path):",
        """
        def thumbnail(path):
            with Image.open(path) as image:
                return np.array(image.resize((8, 8)))
        """,
    ),
    "a function right below the imports": item(
        "return slowly(index) * np.full(3, random.random())", "import sample_cache\n@sample_cache.cached\ndef slowly"
    ),
    "a variable that only one branch assigns": item(
        """
        values = slowly(np.full(3, index))
        if index % 2:
            odd = 1
        return values * random.random() + (odd if index % 2 else 0)
        """,
        "values = load_sample(index)",
    ),
    "a file that may be broken": item(
        """
        try:
            image = Image.open(self.paths[index % len(self.paths)]).convert("RGB")
        except OSError:
            return self[index + 1]
        return self.transform(image)
        """,
        "image = load_sample(self.paths[index % len(self.paths)], first_steps)",
    ),
    "a transform around a subset": item(
        """
        image, label = SUBSET[index]
        if self.transform:
            image = self.transform(image)
        return image, label
        """,
        "load_sample(sample_cache.fetcher(SUBSET, index), first_steps)",
        "SUBSET = torch.utils.data.random_split(datasets.ImageFolder('../photos'), [6])[0]",
    ),
    "an image and its mask": item(
        """
        image = Image.open(self.paths[index]).convert("RGB")
        mask = tv_tensors.Mask(np.array(image)[..., 0] // 128)
        image, mask = BOTH(image, mask)
        return image, mask
        """,
        "image, mask = first_steps(image, mask)",
        """
        from torchvision import tv_tensors
        from torchvision.transforms import v2
        BOTH = v2.Compose([v2.Resize(20), v2.RandomCrop(16), v2.ToImage()])
        """,
    ),
    "Albumentations": item(
        """
        image = cv2.cvtColor(cv2.imread(self.paths[index]), cv2.COLOR_BGR2RGB)
        return AUGMENT(image=image)["image"]
        """,
        'other_steps(image=image)["image"]',
        ALBUMENTATIONS.format("SmallestMaxSize(20)"),
    ),
    "Albumentations with a mask": item(
        """
        image = cv2.imread(self.paths[index])
        mask = image[..., 0] // 128
        if AUGMENT is not None:
            augmented = AUGMENT(mask=mask, image=image)
            image = augmented["image"]
            mask = augmented["mask"]
        return image, mask
        """,
        "image, mask = first_steps(image, mask)",
        ALBUMENTATIONS.format("Resize(20, 24)"),
    ),
    "Albumentations with a choice of sizes": item(
        """
        image = slowly(cv2.imread(self.paths[index]))
        return AUGMENT(image=image)["image"]
        """,
        'return AUGMENT(image=image)["image"]',
        ALBUMENTATIONS.format("SmallestMaxSize([20, 30])"),
    ),
    "a part that reads the epoch": item("self.epoch = 0\nreturn slowly(np.full(3, index + self.epoch))", None),
    "costly work on a random input": item("return slowly(np.full(3, random.random()))", None),
    "a count": item("self.count += slowly(1)\nreturn self.count", None),
    "a vocabulary's size": (
        MEMOISE,
        """
        class Words:
            def __len__(self):
                return slowly(50)
        words = Words()
        def collate(rows):
            return torch.randint(len(words), (len(rows),))
        loader = DataLoader(range(6), 3, collate_fn=collate)
        """,
        "torch.randint(computed_once(len, words)",
    ),
    "a vocabulary that grows": (
        MEMOISE,
        """
        class Words(list):
            __hash__ = object.__hash__
            def __len__(self):
                return slowly(50)
        words = Words()
        def collate(rows):
            return torch.randint(len(words), (len(rows),))
        def on_epoch_end():
            words.append("new")
        loader = DataLoader(range(6), 3, collate_fn=collate)
        """,
        None,
    ),
    "a length that follows the stage": (
        MEMOISE,
        """
        class Lengths:
            stage = 1
            def longest(self):
                return slowly(self.stage)
            def advance(self):
                self.stage += 1
        lengths = Lengths()
        def collate(rows):
            return torch.zeros(lengths.longest())
        loader = DataLoader(range(6), 3, collate_fn=collate)
        """,
        None,
    ),
    "a loop over a shared iterator": loop(
        """
        read, stream = watched(read), iter([PATHS] * 9)
        for step, names in enumerate(stream):
            batches.append(read(names))
        """,
        None,
    ),
    "a generator that makes its batches itself": loop(
        """
        def each_batch(size):
            order = sorted(PATHS)
            for start in range(0, len(order), size):
                values = [read([path]) for path in order[start : start + size]]
                yield np.stack(values), start
        batches = list(watched(each_batch)(2))
        """,
        "yield loaded(make_batch, order[start : start + size], start)",
    ),
    "a generator that carries a sum along": loop(
        """
        def each_batch(size):
            total = 0
            for start in range(0, 6, size):
                total += start
                yield read(PATHS[start : start + size]) + total
        batches = list(watched(each_batch)(2))
        """,
        "@prefetch.in_background",
    ),
    "a loop that calls its loader": loop(
        """
        read = watched(read)
        for step, start in enumerate(range(0, 6, 2)):
            names = PATHS[start : start + 2]
            if step == 1:
                continue
            batches.append(read(names) + step)
        """,
        "for (step, start), loaded in prefetch.ahead(enumerate(range(0, 6, 2)), foresee, workers=2):",
    ),
    "a loop that chooses its next batch": loop(
        """
        read, start = watched(read), 0
        for step in range(3):
            batches.append(read(PATHS[start : start + 2]))
            start += 1
        """,
        None,
    ),
    "a loader with a cursor": loop(
        """
        cursor = 0
        def following(count):
            global cursor
            cursor += count
            return read(PATHS[cursor - count : cursor])
        following = watched(following)
        for step in range(3):
            batches.append(following(2))
        """,
        None,
    ),
}


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    base = tmp_path_factory.mktemp("projects")
    for index in range(6):
        path = base / f"photos/class{index % 2}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = np.random.default_rng(index).integers(0, 255, (6, 8, 3), np.uint8)
        Image.fromarray(coarse).resize((1200, 900)).save(path)
        os.utime(path, (time.time() - 60,) * 2)
    folders = {name: base / str(number) for number, name in enumerate(CASES)}
    for name, (change, source, _) in CASES.items():
        folders[name].mkdir()
        (folders[name] / "train.py").write_text(PRELUDE + textwrap.dedent(source))
        (folders[name] / "change").write_text(json.dumps(change))
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment["NO_ALBUMENTATIONS_UPDATE"] = "1"
    words = [sys.executable, ROOT / "tests/workloads/apply_edit.py", *folders.values()]
    subprocess.run(words, env=environment, check=True)
    return folders


def test_each_patch_keeps_the_batches_and_none_is_made_where_it_could_not(projects):
    faults = {}
    for name, folder in projects.items():
        (change, _, expected), patched = CASES[name], (folder / "train.py").read_text()
        found = json.loads((folder / "found").read_text())
        edit, after = found["edit"], folder / "after"
        if "stallcheck failed" in (found["error"] or "") or (expected or "") not in patched or (edit and not expected):
            faults[name] = f"{found}\n{patched[len(PRELUDE) :]}"
        elif not after.exists() or (folder / "before").read_text() != after.read_text():
            faults[name] = f"other batches\n{patched[len(PRELUDE) :]}"
        elif change is CACHE and edit and len(list(folder.glob(".sample_cache/*/*"))) != 6:
            faults[name] = "not one entry for each sample"
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())
    assert "cursor" in json.loads((projects["a loader with a cursor"] / "found").read_text())["error"]
