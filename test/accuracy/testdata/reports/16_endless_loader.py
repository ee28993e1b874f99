"""A DataLoader is made endless with itertools.cycle.

To replay the first pass, cycle stores each batch it yields, so the dataset piles up in memory.
The cure is a generator that starts the loader afresh.

https://github.com/pytorch/pytorch/issues/23900
"""

import itertools
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)


class Photos(Dataset):
    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        return torch.rand(3, 64, 64), index % 10


def endless(loader):
    while True:
        yield from loader


model = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(768, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(Photos(), batch_size=32, shuffle=True)
batches = endless(loader) if FIXED else itertools.cycle(loader)

for _ in range(140):
    images, labels = next(batches)  # culprit
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    time.sleep(0.1)
print("loss", loss.item())
