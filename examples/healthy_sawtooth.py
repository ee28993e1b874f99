"""Memory climbs for some steps and then falls back to where it was, again and again.

The collector is off, to keep ranks in step, and runs on a schedule to free the cycles
that hold each step's outputs. With --epochs, a list holds them instead, and is cleared
after each epoch. There is nothing to fix.
"""

import gc

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 64


class StepResult:
    """Is in a cycle, since it holds one of its own bound methods."""

    def __init__(self, outputs: Tensor) -> None:
        self.outputs = outputs
        self.callbacks = [self.summary]

    def summary(self) -> float:
        return self.outputs.mean().item()


def fit(model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor) -> None:
    loss = (model(inputs) - inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def predict(model: nn.Module, samples: int) -> Tensor:
    return model(torch.randn(64, WIDTH)).repeat(samples, 1)


def main() -> None:
    scenario = Scenario(__doc__, "epochs")
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, WIDTH))
    optimizer = torch.optim.AdamW(model.parameters())
    by_epoch = "epochs" in scenario.switches
    period, samples = scenario.about(12, 0.2), scenario.about(320)
    outputs: list[Tensor] = []
    if not by_epoch:
        gc.disable()

    print("ready", flush=True)
    # The run ends near the top of a tooth, where it looks most like a leak.
    for step in scenario.paced(6 * period - 1, 10, period):
        fit(model, optimizer, torch.randn(64, WIDTH))
        if by_epoch:
            outputs.append(predict(model, samples))
        else:
            StepResult(predict(model, samples)).summary()
        if step % period == period - 1:
            if by_epoch:
                outputs.clear()
            else:
                gc.collect()


if __name__ == "__main__":
    main()
