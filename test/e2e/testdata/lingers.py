"""Keeps a tensor in each of many quick steps, then idles for long enough to be scanned."""

import time

import harness
import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(8)))
optimizer = torch.optim.Adam(model.parameters())
kept = []

end = time.monotonic() + 5
while time.monotonic() < end:
    model(torch.randn(8, 64)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    kept.append(torch.ones(16384))
time.sleep(2)
harness.finish(len(kept), live=sum(tensor.nbytes for tensor in kept))
