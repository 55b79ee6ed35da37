"""Usage: data_scale.py BINARY [COUNT...]

Time and peak memory of `stallcheck data` on COUNT files of 1 to 3 kB (100,000 and 1,000,000 unless given), which it
makes in $TMPDIR and deletes. A million take 4 GB. Prints a Markdown table.
"""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES_PER_FOLDER = 1000


def add_files(folder: str, indices: range) -> int:
    total = 0
    for index in indices:
        parent = Path(folder, f"class-{index // FILES_PER_FOLDER:04}")
        if index == indices.start or index % FILES_PER_FOLDER == 0:
            parent.mkdir(exist_ok=True)
        total += (parent / f"{index:07}.bin").write_bytes(os.urandom(random.randint(1000, 3000)))
    os.sync()
    return total


def measure(binary: str, folder: str, true_bytes: int) -> None:
    start = time.monotonic()
    with subprocess.Popen([binary, "data", folder, "--json", "-"], stdout=subprocess.PIPE) as process:
        files = json.loads(process.stdout.read())["files"]
        _, _, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - start
    error = files["total_bytes"] / true_bytes - 1
    print(
        f"| {files['count']:,} | {seconds:.1f} s | {usage.ru_maxrss * 1024 / 1e6:.0f} MB | {error:+.1%} |", flush=True
    )


def main(binary: str, *counts: str) -> None:
    print("| Files | Time | Peak memory | Error in total size |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        made = true_bytes = 0
        for count in sorted(map(int, counts)) or [100_000, 1_000_000]:
            true_bytes += add_files(folder, range(made, count))
            made = count
            measure(binary, folder, true_bytes)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else sys.exit(__doc__)
