"""A decorator makes a cycle on every call, and the cycle holds the call's activations.

The collector is on, but it counts objects and not bytes, so the GPU fills before it
runs. The fix is a closure that does not refer to itself. After pytorch#154642.
"""

import functools
import gc
from collections.abc import Callable

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 128
HIDDEN = 8192

Layer = Callable[[Tensor], Tensor]


def with_retries(layer: Layer, scenario: Scenario) -> Layer:
    @functools.wraps(layer, updated=())
    def recursive(hidden: Tensor) -> Tensor:
        def attempt(left: int) -> Tensor:
            try:
                return layer(hidden)
            except TimeoutError:
                return attempt(left - 1) if left else layer(hidden)

        return attempt(2)

    @functools.wraps(layer, updated=())
    def iterative(hidden: Tensor) -> Tensor:
        for _ in range(3):
            try:
                return layer(hidden)
            except TimeoutError:
                continue
        return layer(hidden)

    return lambda hidden: iterative(hidden) if scenario.healthy else recursive(hidden)


class Expert(nn.Module):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__()
        self.widen = nn.Linear(WIDTH, HIDDEN, device="cuda")
        self.shrink = nn.Linear(HIDDEN, WIDTH, device="cuda")
        self.guarded_shrink = with_retries(self.shrink, scenario)

    def forward(self, states: Tensor) -> Tensor:
        hidden = self.widen(states).relu_()  # culprit
        return self.guarded_shrink(hidden)


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Tensor) -> None:
    loss = model(batch).mean()
    loss.backward()  # fails
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    total = torch.cuda.get_device_properties(0).total_memory
    tokens = scenario.about(total // 36, 0.05) // (4 * HIDDEN)
    model = Expert(scenario)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(tokens, WIDTH, device="cuda")
    gc.collect()

    print("ready", flush=True)
    for _ in scenario.paced(40, 8.5):
        train_step(model, optimizer, batch)


if __name__ == "__main__":
    main()
