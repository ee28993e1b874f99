"""A healthy job whose sequences vary in length.

The first optimizer step makes its state, and the cache grows at each new record length.
Neither is a leak, and there is nothing to fix.
"""

import torch
from scenario import Scenario
from torch import nn

WIDTH = 1024
LAYERS = 6


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, length: int) -> None:
    states = torch.randn(length, WIDTH, device="cuda")
    model(states).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    total = torch.cuda.get_device_properties(0).total_memory
    longest = scenario.about(int(0.08 * total)) // LAYERS // (4 * WIDTH)
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(LAYERS)))
    optimizer = torch.optim.AdamW(model.parameters())

    print("ready", flush=True)
    for _ in scenario.paced(50, 7.5):
        length = int(scenario.random.triangular(longest / 16, longest, longest / 4))
        train_step(model, optimizer, length)


if __name__ == "__main__":
    main()
