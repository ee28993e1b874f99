"""Takes most of its GPU in one late step, and keeps it."""

import time

import harness
import torch

pool = {}
weight = torch.ones(10, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([weight])
for step in harness.steps(1000):
    optimizer.step()
    if step == 10:
        pool["kv"] = torch.empty(960 << 20, dtype=torch.uint8, device="cuda")
    time.sleep(0.1)
