"""A saved-tensor hook hands back the very tensor it was given.

An operation that saves its own output then owns a tensor that points back at it. When a step is
skipped, no backward pass breaks that cycle, and the garbage collector cannot see it. The cure
is to detach the tensor in the pack hook.

https://github.com/pytorch/pytorch/pull/189025
"""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)

model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
saved_bytes = 0


def pack(tensor):
    global saved_bytes
    saved_bytes += tensor.nbytes
    return tensor.detach() if FIXED else tensor


for step in range(200):
    inputs = torch.randn(512, 64)  # culprit
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        loss = model(inputs).square().mean()  # culprit
    if step % 2 == 0:  # Odd steps only monitor the loss.
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    time.sleep(0.07)
print("saved for backward:", saved_bytes, "bytes")
