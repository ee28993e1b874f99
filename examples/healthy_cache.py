"""Inputs of ever new shapes fill oneDNN's cache of kernels, which has a cap.

It looks like a leak until the cache is full, and there is nothing to fix. The caps are
lowered here from 1024 so that it fills early. After pytorch#98688.
"""

import os

import torch
from scenario import Scenario
from torch import Tensor, nn

CHANNELS = 16


def fit(model: nn.Module, optimizer: torch.optim.Optimizer, images: list[Tensor]) -> None:
    for inputs in images:
        loss = (model(inputs) - inputs).square().mean()
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__)
    # Both are read at the first convolution. The second caps each of several caches, by operation.
    os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] = str(scenario.about(500))
    os.environ["LRU_CACHE_CAPACITY"] = str(scenario.about(48))
    torch.set_num_threads(1)
    model = nn.Sequential(
        nn.Conv2d(CHANNELS, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, CHANNELS, 3, padding=1)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    sides = range(8, 28)
    shapes = [(height, width) for height in sides for width in sides]
    scenario.random.shuffle(shapes)

    print("ready", flush=True)
    for _ in scenario.paced(80, 10):
        pair = shapes[:2] if scenario.leading_in else [shapes.pop(), shapes.pop()]
        images = [torch.randn(2, CHANNELS, *shape) for shape in pair]
        fit(model, optimizer, images)


if __name__ == "__main__":
    main()
