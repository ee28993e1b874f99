"""A healthy job whose first evaluation and first save come late in the run.

One moves the held-out set to the GPU, and the other keeps a copy of the weights. Each
happens once and there is room to spare, so there is nothing to fix.
"""

import functools
import tempfile
import time

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 256
VOCABULARY = 16000


@functools.cache
def held_out_set(tokens: int) -> Tensor:
    return torch.randn(8, tokens, WIDTH, device="cuda")


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, tokens: int) -> None:
    states = torch.randn(tokens, WIDTH, device="cuda")
    model(states).logsumexp(dim=1).mean().backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def evaluate(model: nn.Module, tokens: int) -> float:
    loss = 0.0
    for states in held_out_set(tokens):
        loss += model(states).logsumexp(dim=1).mean().item()
        time.sleep(0.03)
    return loss


def save_best(model: nn.Module, best: dict[str, Tensor]) -> None:
    best.update({name: weight.cpu() for name, weight in model.state_dict().items()})
    with tempfile.TemporaryFile() as file:
        torch.save(best, file)


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    total = torch.cuda.get_device_properties(0).total_memory
    tokens = scenario.about(int(0.03 * total)) // (4 * VOCABULARY)
    model = nn.Linear(WIDTH, VOCABULARY, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    evaluate_at, save_at = scenario.about(29), scenario.about(35)
    best: dict[str, Tensor] = {}

    print("ready", flush=True)
    for step in scenario.paced(40, 7.5):
        train_step(model, optimizer, tokens)
        if step == evaluate_at:
            evaluate(model, 4 * tokens)
        if step == save_at:
            save_best(model, best)


if __name__ == "__main__":
    main()
