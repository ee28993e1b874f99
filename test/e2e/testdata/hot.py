"""Makes so many small tensors that it cannot be watched all the time.

usage: hot.py DEVICE LEAK SECONDS

Whatever the leak, it has a full buffer and a list that is cleared now and then. Between
gaps, both seem to grow.
"""

import collections
import sys
import time

import harness
import torch

DEVICE, LEAK, SECONDS = sys.argv[1], sys.argv[2], float(sys.argv[3])
ONSET, PERIOD, MIB = 150, 120, 1 << 20


def block(size):
    return torch.ones(size, dtype=torch.uint8, device=DEVICE)


def churn():
    for _ in range(3000):
        torch.empty(512, dtype=torch.uint8, device=DEVICE)


def learn(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(8, 64, device=DEVICE)).sum().backward()
    optimizer.step()


def collect(step, recent, epoch):
    recent.append(block(MIB // 4))
    if step % 70 == 0:
        epoch.clear()
    epoch.append(block(MIB // 16))


def score(step, kept):
    if LEAK == "late" and step >= ONSET or LEAK == "early":
        kept.append(torch.ones(MIB, dtype=torch.uint8, device=DEVICE))  # steady
    if LEAK == "jumps" and step % PERIOD == PERIOD - 1:
        kept.append(torch.ones(PERIOD * MIB // 2, dtype=torch.uint8, device=DEVICE))  # jumps


def main():
    torch.set_num_threads(1)
    model = torch.nn.Linear(64, 64, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    recent = collections.deque((block(MIB // 4) for _ in range(40)), maxlen=40)
    epoch, kept = [], []
    start = time.monotonic()
    for step in harness.steps(1 << 30):
        churn()
        collect(step, recent, epoch)
        score(step, kept)
        learn(model, optimizer)
        time.sleep(0.005)
        if time.monotonic() - start > SECONDS:
            break
    facts = {"reserved": torch.cuda.memory_reserved()} if DEVICE == "cuda" else {}
    harness.finish(step + 1, bytes_per_step=MIB // 2 if LEAK == "jumps" else MIB, **facts)


main()
