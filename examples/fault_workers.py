"""Forked loader workers only read the dataset, and yet come to own a copy of it.

Reading a Python object changes its reference count, so the kernel copies the page
that it lies on. No worker's RSS grows, but the machine fills. The fix is to keep the
dataset in one numpy array. After pytorch#13246.
"""

from collections.abc import Iterator

import numpy as np
import torch
from scenario import Scenario
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

WIDTH = 64
STEPS = 60
CAPTION_BYTES = 400


class Captions(Dataset):
    def __init__(self, count: int, *, fixed: bool) -> None:
        lines = (b"%d" % index + b" " * (CAPTION_BYTES - 8) for index in range(count))
        self.captions = np.fromiter(lines, f"S{CAPTION_BYTES}", count) if fixed else list(lines)

    def __len__(self) -> int:
        return len(self.captions)

    def __getitem__(self, index: int) -> int:
        caption = self.captions[index]  # copies the page
        return caption[0]


def in_order(count: int, batch_size: int, scenario: Scenario) -> Iterator[int]:
    # To read one batch again and again copies its pages only once.
    while scenario.leading_in:
        yield from range(batch_size)
    yield from range(count)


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
    batch_size = scenario.about(128) * WIDTH
    # The run ends before the epoch does, so the copying has not stopped by then.
    dataset = Captions((STEPS + 10) * batch_size, fixed=scenario.fixed)
    sampler = in_order(len(dataset), batch_size, scenario)
    loader = DataLoader(
        dataset, batch_size, sampler=sampler, num_workers=2, multiprocessing_context="fork"
    )
    batches = iter(loader)

    print("ready", flush=True)
    for _ in scenario.paced(STEPS, 10):
        tokens = next(batches)
        fit(model, optimizer, tokens.view(-1, WIDTH) / 255)


if __name__ == "__main__":
    main()
