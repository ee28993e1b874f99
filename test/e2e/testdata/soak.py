"""Takes quick steps for some seconds, with one early peak and a leak that jumps.

usage: soak.py SECONDS
"""

import sys
import time

import harness
import torch

PERIOD, MIB = 1000, 1 << 20


def learn(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(8, 64)).sum().backward()
    optimizer.step()


def score(step, kept):
    if step == 300:
        torch.empty(900 * MIB, dtype=torch.uint8)
    if step % PERIOD == PERIOD - 1:
        kept.append(torch.ones(4 * MIB, dtype=torch.uint8))  # jumps


def main():
    torch.set_num_threads(1)
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    kept, end = [], time.monotonic() + float(sys.argv[1])
    for step in harness.steps(1 << 30):
        learn(model, optimizer)
        score(step, kept)
        time.sleep(0.002)
        if time.monotonic() > end:
            break
    harness.finish(step + 1, bytes_per_step=4 * MIB // PERIOD, peak=900 * MIB)


main()
