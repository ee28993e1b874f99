"""A table of features is mapped for every possible id, of which few ever occur.

The mapping is of many GiB, but only the pages that are written take memory. There is
nothing to fix.
"""

import mmap

import torch
from scenario import MIB, Scenario
from torch import Tensor, nn

WIDTH = 64
MAP_NORESERVE = 0x4000


def map_table(size: int) -> Tensor:
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
    # With huge pages, each row that is written would take 2 MiB.
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=torch.float32).view(-1, WIDTH)


def look_up(table: Tensor, ids: Tensor) -> Tensor:
    table[ids] = 0.9 * table[ids] + 0.1 * torch.randn(len(ids), WIDTH)
    return table[ids]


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
    table = map_table(scenario.about(16_384) * MIB)
    known_ids = torch.randint(len(table), (scenario.about(4096),))

    print("ready", flush=True)
    for _ in scenario.paced(60, 10):
        ids = known_ids[torch.randint(len(known_ids), (1024,))]
        fit(model, optimizer, look_up(table, ids))


if __name__ == "__main__":
    main()
