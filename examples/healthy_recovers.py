"""A healthy job that finds its batch size by running out of memory.

It catches each error, tries a smaller batch, and then trains. There is nothing to fix.
"""

import sys

import torch
from scenario import Scenario
from torch import nn

WIDTH = 64
HIDDEN = 16384
FEW_ROWS = 64


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, rows: int) -> None:
    batch = torch.randn(rows, WIDTH, device="cuda")
    loss = model(batch).mean()  # fails
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def find_batch_size(model: nn.Module, optimizer: torch.optim.Optimizer, rows: int) -> int:
    while rows:
        try:
            train_step(model, optimizer, rows)
            return rows
        except torch.cuda.OutOfMemoryError as error:
            print(error, file=sys.stderr)
            rows //= 4
        # Only here is the error gone, and with it the tensors of its frames.
        torch.cuda.empty_cache()
    raise RuntimeError("no batch fits")


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    total = torch.cuda.get_device_properties(0).total_memory
    model = nn.Sequential(
        nn.Linear(WIDTH, HIDDEN, device="cuda"), nn.ReLU(), nn.Linear(HIDDEN, WIDTH, device="cuda")
    )
    optimizer = torch.optim.AdamW(model.parameters())
    most = scenario.about(int(2.4 * total)) // (4 * HIDDEN)

    print("ready", flush=True)
    # After a lead-in of small batches, the search comes in the middle of the run.
    rows = FEW_ROWS if scenario.leading_in else find_batch_size(model, optimizer, most)
    for step in scenario.paced(40, 7.5):
        if step == 0 and rows == FEW_ROWS:
            rows = find_batch_size(model, optimizer, most)
        train_step(model, optimizer, rows)


if __name__ == "__main__":
    main()
