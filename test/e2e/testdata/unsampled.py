"""Trains until 60 steps after a line of input, and ends each step with the same tensors.

Its forward pass spends most of the step in the kernel, where no stack is sampled.
"""

import os
import select
import sys
import time

import harness
import torch


class Model(torch.nn.Linear):
    def forward(self, batch):
        hidden = super().forward(batch).relu()
        os.urandom(16 << 20)
        return hidden.sum()


def churn():
    for _ in range(4000):
        torch.empty(512, dtype=torch.uint8, device="cuda")


def rest():
    time.sleep(0.005)


def main():
    torch.set_num_threads(1)
    model = Model(1024, 1024, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    batch, late = torch.empty(8000, 1024, device="cuda"), 0
    while late < 60:
        model(batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        churn()
        late += bool(late or select.select([sys.stdin], [], [], 0)[0])
        rest()
    harness.finish(0, live=torch.cuda.memory_allocated())


main()
