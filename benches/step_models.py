"""Usage: step_models.py resnet18|transformer [--edits ID...] [--steps N | --profile N]

The training scripts of step.py. `--edits` makes by hand the changes that stallcheck tries, `--steps` prints the seconds
for a step, and `--profile` prints the share of each class of layer by torch.profiler.
"""

from __future__ import annotations

import argparse
import collections
import json
import time
from typing import Any, Callable

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH = 2
SIDE = 224
WARM_UP = 5
WIDTH, LAYERS, TOKENS, WORDS = 384, 4, 64, 1000


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 6, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False)
        self.out = nn.Linear(WIDTH, WORDS)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.out(self.layers(self.words(ids))).transpose(1, 2)


def data(name: str) -> DataLoader:
    rows = 10_000
    if name == "transformer":
        return DataLoader(TensorDataset(*torch.randint(WORDS, (2, rows, TOKENS))), BATCH)
    photos = torch.rand(1, 3, SIDE, SIDE).expand(rows, -1, -1, -1)
    return DataLoader(TensorDataset(photos, torch.randint(1000, (rows,))), BATCH)


def learner(name: str, edits: list[str]) -> tuple[nn.Module, Callable[[Any], None]]:
    if name == "transformer":
        model = Transformer()
    else:
        from torchvision.models import resnet18

        model = resnet18()
    if "channels_last" in edits:
        model.to(memory_format=torch.channels_last)
    if "compile" in edits:
        model.compile()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, **({"fused": True} if "fused_optimizer" in edits else {}))

    def step(batch: Any) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled="autocast" in edits):
            scores = model(batch[0])
        nn.functional.cross_entropy(scores.float(), batch[1]).backward()
        optimizer.step()

    return model, step


def seconds_per_step(name: str, edits: list[str], steps: int) -> float:
    step, ends = learner(name, edits)[1], []
    for _, batch in zip(range(WARM_UP + steps), data(name)):
        step(batch)
        ends.append(time.perf_counter())
    return (ends[-1] - ends[WARM_UP - 1]) / steps


def profile(name: str, steps: int) -> dict[str, float]:
    """Shares of the step. A backward function belongs to the layer whose operator has its sequence number."""
    model, step = learner(name, [])
    for layer in model.modules():
        if isinstance(layer, nn.MultiheadAttention) or not list(layer.children()):
            label(layer)
    batch = next(iter(data(name)))
    for _ in range(3):
        step(batch)
    with torch.profiler.profile() as profiler:
        for _ in range(steps):
            with torch.profiler.record_function("step"):
                step(batch)
    seconds: dict[str, float] = collections.defaultdict(float)
    makers = {}
    for event in sorted(profiler.events(), key=lambda event: event.time_range.start):
        if event.name == "step" or event.name.startswith("layer "):
            seconds[event.name] += event.cpu_time_total
        elif event.name.startswith("autograd::engine::evaluate_function"):
            seconds[makers.get(event.sequence_nr, "")] += event.cpu_time_total
        elif event.sequence_nr >= 0 and not enclosing(event, "autograd::"):
            makers[event.sequence_nr] = enclosing(event, "layer ")
    return {key.split()[1]: each / seconds["step"] for key, each in seconds.items() if key.startswith("layer ")}


def label(layer: nn.Module) -> None:
    layer.forward = torch.profiler.record_function(f"layer {type(layer).__name__}")(layer.forward)


def enclosing(event: Any, prefix: str) -> str:
    while event and not event.name.startswith(prefix):
        event = event.cpu_parent
    return event.name if event else ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", choices=["resnet18", "transformer"])
    parser.add_argument("--edits", nargs="*", default=[])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--profile", type=int)
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.profile:
        print(json.dumps(profile(args.model, args.profile)))
    elif args.steps:
        print(seconds_per_step(args.model, args.edits, args.steps))
    else:
        train = learner(args.model, args.edits)[1]
        while True:
            for batch in data(args.model):
                train(batch)
