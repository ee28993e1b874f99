"""A new set of pinned offload buffers is made while the old set still lives.

The pinned allocator rounds each up to a power of two, so some 300 MiB of weights briefly
take 1 GiB, and a container with 1200 MiB is killed. The fix is to reuse the buffers.
After sglang#37285 and verl#6193.
"""

import math
import time

import torch
from scenario import MIB, Scenario
from torch import Tensor, nn

LAYERS = 8


def offload(model: nn.Sequential, buffers: list[Tensor], *, fixed: bool) -> list[Tensor]:
    copies = []
    for index, layer in enumerate(model):
        if fixed and buffers:
            copy = buffers[index]
        else:
            copy = torch.empty(layer.weight.shape, pin_memory=True)  # culprit
        copies.append(copy.copy_(layer.weight.detach()))
        time.sleep(0.03)
    return copies


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Tensor) -> None:
    model(batch).mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    torch.set_num_threads(1)
    width = math.isqrt(scenario.about(38 * MIB) // 4)
    model = nn.Sequential(*(nn.Linear(width, width, device="cuda") for _ in range(LAYERS)))
    optimizer = torch.optim.SGD(model.parameters())
    batch = torch.randn(64, width, device="cuda")
    buffers: list[Tensor] = []

    print("ready", flush=True)
    for step in scenario.paced(40, 7, period=33):
        train_step(model, optimizer, batch)
        if step % 33 == 2:
            buffers = offload(model, buffers, fixed=scenario.healthy)


if __name__ == "__main__":
    main()
