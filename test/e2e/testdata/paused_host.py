"""Makes so many small CPU tensors that they are paused, and starts to leak after a line of input.

usage: paused_host.py MIB
"""

import select
import sys
import time

import harness
import torch

SIZE, LEAKING_STEPS = int(sys.argv[1]) << 20, 60

torch.set_num_threads(1)
model = torch.nn.Linear(2048, 2048, bias=False)  # weights
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
kept = []


def remember():
    kept.append(torch.ones(SIZE, dtype=torch.uint8))  # leaks


for step in harness.steps(1 << 30):  # steps
    for _ in range(3000):
        torch.empty(512, dtype=torch.uint8)
    if kept or select.select([sys.stdin], [], [], 0)[0]:
        remember()
    optimizer.step()
    time.sleep(0.12)
    if len(kept) == LEAKING_STEPS:
        live = model.weight.nbytes + sum(tensor.nbytes for tensor in kept)
        harness.finish(step + 1, live=live, bytes_per_step=SIZE)
        break
