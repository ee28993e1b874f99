"""Has tensors, a cache and a forked child, and does nothing at all while it is traced."""

import os

import harness
import torch

kept = torch.empty(30 << 20, dtype=torch.uint8, device="cuda")
torch.empty(50 << 20, dtype=torch.uint8, device="cuda")
reader, writer = os.pipe()
if os.fork() == 0:
    os.close(writer)
    os.read(reader, 1)
    os._exit(0)
for _ in harness.steps(6):
    pass
harness.finish(6, live=torch.cuda.memory_allocated(), reserved=torch.cuda.memory_reserved())
os._exit(0)
