"""A replay buffer takes episodes of varying length until it is full, and then holds.

It grows as a leak would for the first third of the run. There is nothing to fix.
"""

from collections import deque

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 64


@torch.no_grad()
def play_episode(model: nn.Module, length: int) -> Tensor:
    return model(torch.randn(64, WIDTH)).repeat(length, 1)


def fit(model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor) -> None:
    loss = (model(inputs) - inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, WIDTH))
    optimizer = torch.optim.AdamW(model.parameters())
    replay: deque[Tensor] = deque(maxlen=scenario.about(26))
    typical = scenario.about(320)

    print("ready", flush=True)
    for _ in scenario.paced(80, 10):
        length = scenario.random.randint(typical // 2, 3 * typical // 2)
        replay.append(play_episode(model, length))
        fit(model, optimizer, scenario.random.choice(replay)[:64])
        if scenario.leading_in:
            replay.clear()


if __name__ == "__main__":
    main()
