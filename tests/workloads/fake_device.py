"""An asynchronous device behind `torch.cuda`: launches return at once, and only synchronising waits.

With $FAKE_NVML it also publishes its utilisation to the fake NVML library.
"""

import os
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import torch

# Seconds of work that a launch may run ahead by.
QUEUE = 0.5

_busy = []


def _done_at():
    return max(_busy[-1][1] if _busy else 0, time.perf_counter())


def launch(milliseconds):
    start = _done_at()
    _busy.append((start, start + milliseconds / 1000))
    time.sleep(max(start - time.perf_counter() - QUEUE, 0))


def synchronize(device=None):
    time.sleep(max(_done_at() - time.perf_counter(), 0))


class Event:
    def __init__(self, enable_timing):
        self.at = None

    def record(self):
        self.at = _done_at()

    def elapsed_time(self, other):
        return 1000 * (other.at - self.at)


class OnDevice(torch.nn.Parameter):
    device = torch.device("cuda:0")


class Model(torch.nn.Module):
    """Takes `device` ms on the device, after `host` ms of launching."""

    def __init__(self, device, host=0.0):
        super().__init__()
        torch.set_num_threads(1)
        self.device_ms, self.host_ms = device, host
        self.head = torch.nn.Linear(4, 4, bias=False)
        self.head.weight = OnDevice(self.head.weight.data)

    def forward(self, x):
        time.sleep(self.host_ms / 1000)
        launch(self.device_ms)
        return self.head(x)


def _publish(file):
    while True:
        now = time.perf_counter()
        busy = sum(max(min(end, now) - max(start, now - 0.4), 0) for start, end in _busy[-2000:])
        with file.open("r+") as out:
            out.write(f"{round(100 * busy / 0.4):3}")
        time.sleep(0.1)


def install(indices=(0,)):
    vars(torch.cuda).update(
        is_initialized=lambda: True,
        device_count=lambda: max(indices) + 1,
        memory_reserved=lambda index: 10**9 * (index in indices),
        max_memory_reserved=lambda index: 10**9,
        get_device_properties=lambda index: SimpleNamespace(uuid=f"0000000{index}-aaaa-bbbb-cccc-dddddddddddd"),
        synchronize=synchronize,
        Event=Event,
    )
    if folder := os.environ.get("FAKE_NVML"):
        file = Path(folder, f"utilization{indices[0] or ''}.txt")
        threading.Thread(target=_publish, args=(file,), daemon=True).start()
