"""A model that keeps a CUDA device busy for a set time. The tests run it on the stand-in GPU."""

import time

import torch

# The stand-in's clock.
CYCLES_IN_A_MILLISECOND = 1_800_000


def launch(milliseconds, index=0):
    with torch.cuda.device(index):
        torch.cuda._sleep(int(milliseconds * CYCLES_IN_A_MILLISECOND))


class Model(torch.nn.Module):
    """Takes `device` ms on the device, after `host` ms of launching. Offloaded, its weights rest on the CPU."""

    def __init__(self, device, host=0.0, index=0, offloaded=False):
        super().__init__()
        torch.set_num_threads(1)
        self.device_ms, self.host_ms, self.index = device, host, index
        self.weight = torch.nn.Parameter(torch.ones(4, 4, device="cpu" if offloaded else index))

    def forward(self, x):
        time.sleep(self.host_ms / 1000)
        x, weight = x.to(self.index, non_blocking=True), self.weight.to(self.index, non_blocking=True)
        launch(self.device_ms, self.index)
        return x @ weight
