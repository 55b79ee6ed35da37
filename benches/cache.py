"""Holds a read from the cache that `fix` adds against a plain `np.load` of the same array."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy
from harness import ROOT, header, row

TARGET = 1.5
SHAPES = {
    "A second of audio": ((16_000,), "float32"),
    "A photo of 341x256": ((256, 341, 3), "uint8"),
    "A volume of 128x128x64": ((128, 128, 64), "float32"),
}


def main() -> str | None:
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SAMPLE_CACHE_IN"], sys.dont_write_bytecode = folder, True
        sys.path.append(str(ROOT / "src/probe/stallcheck_probe/supplied"))
        import sample_cache

        # Its checks cost a hundredth of the uncached work, whatever that is, and are no part of a read.
        sample_cache.CHECK_EVERY, sample_cache.READ_RATE = 1, float("inf")
        load = sample_cache.cached(lambda path: numpy.load(path))
        header("Array", "`np.load`", "Cached", "Ratio")
        for name, (shape, dtype) in SHAPES.items():
            path = Path(folder, f"{len(ratios)}.npy")
            numpy.save(path, numpy.ones(shape, dtype))
            os.utime(path, (time.time() - 60,) * 2)
            load(path), load(path)
            reads = [functools.partial(read, path) for read in (numpy.load, load)]
            rounds = [[timeit.timeit(read, number=50) / 50 for read in reads] for _ in range(40)]
            plain, cached = map(min, zip(*rounds))
            ratios.append(cached / plain)
            row(name, f"{1e6 * plain:.0f} us", f"{1e6 * cached:.0f} us", f"{ratios[-1]:.2f}")
        assert len(list(Path(sample_cache.FOLDER).glob("*/*"))) == len(SHAPES)
    return f"A read takes over {TARGET} times as long" if max(ratios) > TARGET else None


if __name__ == "__main__":
    sys.exit(main())
