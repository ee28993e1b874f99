"""A replay buffer is full from the start, and each step replaces its oldest entry.

A tracer that comes late sees blocks that are born and never die, for those that die
are older than it is. The total is flat, and there is nothing to fix.
"""

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 64
STEPS = 60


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
    length = scenario.about(192)
    # There are more entries than steps, so none that the loop adds is ever replaced.
    replay = [play_episode(model, length) for _ in range(STEPS + 10)]

    print("ready", flush=True)
    for step in scenario.paced(STEPS, 10):
        replay[step] = play_episode(model, length)
        fit(model, optimizer, scenario.random.choice(replay)[:64])


if __name__ == "__main__":
    main()
