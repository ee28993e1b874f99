"""Trains until a line of input, fills a GPU of 1,024 MiB at once, and dies of the error.

usage: dies.py attribute|local|cleanup

It lingers for $EXIT_SECONDS on its way out, so that a test does not depend on who gets a core:
in an exit handler, or with "cleanup" in a finally block.
"""

import atexit
import os
import select
import sys
import time

import harness
import torch

FAULT, EXIT_SECONDS = sys.argv[1], float(os.environ.get("EXIT_SECONDS", 2))


class Metric:
    def __init__(self):
        self.results = []


def evaluate():
    results = metric.results if FAULT == "attribute" else []
    while True:
        results.append(torch.empty(30 << 20, dtype=torch.uint8, device="cuda"))


def train(model, optimizer):
    for _ in range(2000):
        torch.empty(512, dtype=torch.uint8, device="cuda")
    model(torch.empty(1000, 1024, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def main():
    model = torch.nn.Linear(1024, 1024, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    for _ in harness.steps(1 << 30):  # steps
        train(model, optimizer)
        if select.select([sys.stdin], [], [], 0.005)[0]:
            print("{}", flush=True)
            evaluate()


torch.set_num_threads(1)
metric = Metric()
if FAULT == "cleanup":
    try:
        main()
    finally:
        time.sleep(EXIT_SECONDS)
else:
    atexit.register(time.sleep, EXIT_SECONDS)
    main()
