#!/usr/bin/env python3
"""Usage: slow_mount.py MS DIR COMMAND...

Runs COMMAND with $SLOW_DATA set to a read-only FUSE view of DIR. Every open waits MS milliseconds
and drops the file from the cache, like a bucket or a network share. Exits as COMMAND does, or with
77 where the machine cannot do this: it takes Linux, root, libfuse 2 and fusepy.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

MOUNT_TIMEOUT_SECONDS = 10


def unsupported(reason: str) -> NoReturn:
    print(f"slow_mount: {reason}", file=sys.stderr)
    sys.exit(77)


def serve(original: Path, mount_point: str, delay_seconds: float) -> None:
    import fuse

    def real(path: str) -> Path:
        return original / path.lstrip("/")

    class SlowView(fuse.Operations):
        use_ns = True

        def getattr(self, path: str, handle: int | None = None) -> dict[str, int]:
            status = real(path).stat()
            return {name: getattr(status, name) for name in ("st_mode", "st_size", "st_nlink", "st_uid", "st_gid")}

        def readdir(self, path: str, handle: int) -> Iterator[tuple[str, dict[str, int], int]]:
            # With each entry's type, as real shares give it, so that a listing needs no more requests.
            for entry in os.scandir(real(path)):
                yield entry.name, {"st_mode": entry.stat().st_mode}, 0

        def open(self, path: str, flags: int) -> int:
            time.sleep(delay_seconds)
            return os.open(real(path), os.O_RDONLY)

        def read(self, path: str, length: int, offset: int, handle: int) -> bytes:
            return os.pread(handle, length, offset)

        def release(self, path: str, handle: int) -> None:
            os.close(handle)

    fuse.FUSE(SlowView(), mount_point, foreground=True, ro=True, allow_other=True, default_permissions=True)


@contextlib.contextmanager
def mounted(original: Path, delay_seconds: float) -> Iterator[str]:
    mount_point = tempfile.mkdtemp()
    server = os.fork()
    if server == 0:
        try:
            # Its own session, so that a Ctrl-C meant for COMMAND leaves the files readable.
            os.setsid()
            serve(original, mount_point, delay_seconds)
        except (ImportError, OSError, RuntimeError) as error:
            print(f"slow_mount: {error}", file=sys.stderr)
        finally:
            os._exit(0)
    try:
        give_up = time.monotonic() + MOUNT_TIMEOUT_SECONDS
        while not os.path.ismount(mount_point):
            if os.waitid(os.P_PID, server, os.WEXITED | os.WNOHANG | os.WNOWAIT) or time.monotonic() > give_up:
                unsupported("cannot mount a FUSE file system")
            time.sleep(0.01)
        yield mount_point
    finally:
        subprocess.run(["umount", "--lazy", mount_point], stderr=subprocess.DEVNULL, check=False)
        os.kill(server, signal.SIGKILL)
        os.waitpid(server, 0)
        os.rmdir(mount_point)


def main() -> int:
    if len(sys.argv) < 4 or not sys.argv[1].replace(".", "", 1).isdigit() or not os.path.isdir(sys.argv[2]):
        print("usage: slow_mount.py MS DIR COMMAND...", file=sys.stderr)
        return 2
    if sys.platform != "linux" or os.geteuid() != 0:
        unsupported("needs root on Linux")
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    with mounted(Path(sys.argv[2]).resolve(), float(sys.argv[1]) / 1000) as mount_point:
        return subprocess.call(sys.argv[3:], env={**os.environ, "SLOW_DATA": mount_point})


if __name__ == "__main__":
    sys.exit(main())
