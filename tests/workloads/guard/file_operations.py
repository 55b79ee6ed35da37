"""Does random file operations and prints what it sees, which must be the same with and without the guard."""

import glob
import io
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

from stallcheck_probe import guard

seed, steps, seal_at = map(int, sys.argv[1:])
rng = random.Random(seed)
FOLDERS = ["ckpt", "ckpt/old", "ckpt/new", "runs", "runs/old", "fresh"]
NAMES = ["model.pt", "log.txt", "new.bin"]


def file():
    path = os.path.join(rng.choice([*FOLDERS, ".", "shortcut"]), rng.choice(NAMES))
    return rng.choice([str, str, Path, os.fsencode, os.path.abspath])(path)


def text_file():
    return os.fsdecode(file())


def folder():
    return rng.choice(FOLDERS)


def write(mode, opener=open):
    with opener(file(), mode) as handle:
        handle.write(b"%d;" % rng.randrange(1000))


def save_atomically():
    fd, path = tempfile.mkstemp()
    os.write(fd, b"atomic")
    os.close(fd)
    os.replace(path, text_file())


def write_from_inside():
    start = os.getcwd()
    os.chdir(folder())
    try:
        Path(rng.choice(NAMES)).write_text("inside")
        return sorted(os.listdir()), os.path.relpath(os.getcwd(), start)
    finally:
        os.chdir(start)


def relink():
    Path("last.ckpt").unlink(missing_ok=True)
    os.symlink(text_file(), "last.ckpt")


def copy_tree():
    source, target = folder(), folder()
    if not target.startswith(source):
        shutil.copytree(source, target)


def change_metadata():
    path = file()
    os.chmod(path, 0o640)
    os.utime(path, (5, 7))
    return os.stat(path).st_mode, os.stat(path).st_mtime


OPERATIONS = [
    lambda: write("wb"),
    lambda: write("ab"),
    lambda: write("xb"),
    lambda: write("r+b"),
    lambda: write("w", io.FileIO),
    lambda: os.truncate(file(), 2),
    lambda: os.remove(file()),
    lambda: os.replace(file(), file()),
    lambda: Path(text_file()).touch(),
    lambda: shutil.copy2(text_file(), text_file()) and None,
    lambda: shutil.move(text_file(), text_file()) and None,
    lambda: os.makedirs(folder(), exist_ok=True),
    lambda: Path(folder()).mkdir(parents=True),
    lambda: os.rmdir(folder()),
    lambda: os.rename(folder(), folder()),
    lambda: shutil.rmtree(folder()),
    lambda: Path("last.ckpt").read_bytes(),
    save_atomically,
    write_from_inside,
    relink,
    copy_tree,
    change_metadata,
]


def view():
    walked = sorted(os.path.join(top, name) for top, _, names in os.walk(".") for name in names)
    return (
        [(path, Path(path).read_bytes()) for path in walked if os.path.exists(path)],
        [(os.path.isdir(path), os.access(path + "/log.txt", os.R_OK)) for path in [*FOLDERS, "shortcut"]],
        sorted(glob.glob("*/*")),
        sorted(map(str, Path("ckpt").rglob("*.pt"))),
    )


for step in range(steps):
    if step == seal_at:
        guard.seal()
    index = rng.randrange(len(OPERATIONS))
    try:
        result = OPERATIONS[index]()
    except OSError:
        result = "failed"
    print(step, index, result, view())
