"""A mapped dataset is read from end to end, and its pages fill the cgroup to its limit.

RSS and the cgroup's usage both climb, but the kernel takes clean file pages back
whenever it needs them. There is nothing to fix. TMPDIR must be on a disk, not a tmpfs.
"""

import tempfile

import numpy as np
import torch
from limits import Cgroup
from scenario import MIB, Scenario
from torch import Tensor, nn

WIDTH = 64
STEPS = 60


def read_shard(dataset: np.ndarray, index: int) -> Tensor:
    documents = dataset[index].reshape(64, -1, WIDTH)
    return torch.from_numpy(documents.max(axis=1)) / 255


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
    shard = (scenario.about(Cgroup().room() * 3 // 2) // STEPS // MIB + 1) * MIB

    with tempfile.TemporaryFile() as file:
        # A file of holes fills the page cache as any other does, and spares the disk.
        file.truncate(STEPS * shard)
        dataset = np.memmap(file, dtype=np.uint8, mode="r", shape=(STEPS, shard))

        print("ready", flush=True)
        for step in scenario.paced(STEPS, 10):
            fit(model, optimizer, read_shard(dataset, step))


if __name__ == "__main__":
    main()
