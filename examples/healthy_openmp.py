"""Each epoch forks new loader workers, and each worker leaves a file in /dev/shm.

LLVM's OpenMP runtime registers every process in a file of 1 KiB, and a worker exits
without removing its own. They are too small to matter, and there is nothing to fix.
"""

import torch
from scenario import Scenario
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

WIDTH = 64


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
    dataset = TensorDataset(torch.randn(scenario.about(5, 0.2) * 64, WIDTH))
    loader = DataLoader(dataset, 64, shuffle=True, num_workers=2, multiprocessing_context="fork")
    epochs = 12

    print("ready", flush=True)
    for _ in scenario.counted(epochs):
        for (inputs,), _ in zip(loader, scenario.paced(len(loader), 10 / epochs), strict=True):
            fit(model, optimizer, inputs)


if __name__ == "__main__":
    main()
