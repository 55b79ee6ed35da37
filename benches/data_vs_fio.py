"""Usage: data_vs_fio.py BINARY [MB_PER_S]

Puts the uncached rates of `stallcheck data` beside fio's on the same files: on this machine's disk, or with
MB_PER_S on a loop device limited to that rate (needs root). Prints a Markdown table of medians and ranges.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SLOW_DISK = Path(__file__).parent.parent / "tests" / "tools" / "slow-disk"
DATA_SETS = [(64, 8_000_000), (4000, 110_000)]
READERS = (1, 4)
RUNS = 3
FIO_SECONDS = 2


def stallcheck_rates(binary: str, folder: str) -> dict[int, float]:
    report = json.loads(subprocess.check_output([binary, "data", folder, "--json", "-"]))
    passes = report["storage"]["passes"]
    return {each["readers"]: each["bytes_per_second"] for each in passes if each["order"] == "shuffled"}


def fio_rate(folder: str, readers: int) -> float:
    """Ordinary reads of whole files, each once, with a share of the files for each reader."""
    size = next(Path(folder).glob("*/*")).stat().st_size
    command = ["fio", "--readonly", "--output-format=json", "--rw=read", f"--bs={min(size, 1_000_000)}", "--thread"]
    command += ["--invalidate=1", "--fadvise_hint=0", "--openfiles=1", "--file_service_type=sequential"]
    command += [f"--runtime={FIO_SECONDS}", "--group_reporting"]
    for share in [Path(folder)] if readers == 1 else sorted(Path(folder).glob("part-*")):
        command += [f"--name={share.name}", f"--opendir={share}"]
    # fio says how many files it found before the JSON.
    _, brace, rest = subprocess.check_output(command, text=True).partition("{")
    return float(json.loads(brace + rest)["jobs"][0]["read"]["bw_bytes"])


def summary(rates: list[float]) -> str:
    return f"{statistics.median(rates) / 1e6:.1f} ({min(rates) / 1e6:.1f} to {max(rates) / 1e6:.1f})"


def compare(binary: str, folder: str, label: str) -> None:
    runs = [(stallcheck_rates(binary, folder), {n: fio_rate(folder, n) for n in READERS}) for _ in range(RUNS)]
    for readers in READERS:
        ours, theirs = (summary([run[tool][readers] for run in runs]) for tool in (0, 1))
        print(f"| {label} | {readers} | {ours} | {theirs} |", flush=True)


def main(binary: str, limit: str | None = None) -> None:
    print("| Files | Readers | stallcheck, MB/s | fio, MB/s |\n|---|---|---|---|", flush=True)
    for count, size in DATA_SETS:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            for index in range(count):
                path = Path(folder, f"part-{index % max(READERS)}", f"{index:05}.bin")
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(os.urandom(size))
            label = f"{count:,} of {size // 1000:,} kB"
            if limit is None:
                compare(binary, folder, label)
            else:
                subprocess.check_call([SLOW_DISK, limit, folder, sys.executable, __file__, "--inside", binary, label])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        compare(sys.argv[2], os.environ["SLOW_DATA"], sys.argv[3])
    elif len(sys.argv) in (2, 3):
        main(*sys.argv[1:])
    else:
        sys.exit(__doc__)
