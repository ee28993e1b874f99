"""Runs out of GPU memory on one long batch, and keeps the error until it gets a line of input."""

import sys
import warnings

import harness
import torch
from torch import nn

warnings.filterwarnings("ignore", "Attempting to run cuBLAS")


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.out = nn.Linear(64, 64), nn.Linear(64, 64)

    def forward(self, x):
        return self.out((self.query(x) @ x.transpose(1, 2)).softmax(-1) @ x)


model = nn.Sequential(*(Layer() for _ in range(8))).cuda()
optimizer = torch.optim.SGD(model.parameters())
try:
    for step in harness.steps(9):
        batch = torch.empty(8, 4096 if step == 8 else 512, 64, device="cuda")
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
except torch.OutOfMemoryError:
    print("failed", flush=True)
    sys.stdin.readline()
    raise
