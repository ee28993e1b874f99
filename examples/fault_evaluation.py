"""Evaluation keeps every batch's logits and joins them, which all but fills the GPU.

All is freed when it ends, so nothing grows, but this peak sets the job's limit. The fix
is to reduce each batch to its predictions at once. After transformers#15466.
"""

import time

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 128
VOCABULARY = 32000
BATCHES = 16


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    states = torch.randn(64, WIDTH, device="cuda")
    model(states).logsumexp(dim=1).mean().backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def evaluate(model: nn.Module, held_out: Tensor, *, fixed: bool) -> float:
    outputs = []
    for states in held_out:
        logits = model(states)  # culprit
        outputs.append(logits.argmax(dim=1) if fixed else logits)
        time.sleep(0.02)
    joined = torch.cat(outputs)  # culprit
    predictions = joined if fixed else joined.argmax(dim=1)
    return (predictions == 0).float().mean().item()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    model = nn.Linear(WIDTH, VOCABULARY, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    free, _ = torch.cuda.mem_get_info()
    tokens = scenario.about(int(0.46 * free), 0.015) // BATCHES // (4 * VOCABULARY)
    held_out = torch.randn(BATCHES, tokens, WIDTH, device="cuda")

    print("ready", flush=True)
    for step in scenario.paced(40, 7, period=10):
        train_step(model, optimizer)
        if step % 10 == 7:
            evaluate(model, held_out, fixed=scenario.healthy)


if __name__ == "__main__":
    main()
