"""Keeps its gradients, and thousands of steps after a line of input has no room to generate.

A step is highest in its update, which a pause does not sample. It needs a GPU of 2,048 MiB.
"""

import select
import sys

import harness
import torch

LATE_STEPS = 2600


def learn(model, optimizer):
    optimizer.zero_grad()
    model(torch.empty(16, 2048, device="cuda")).sum().backward()  # gradients
    optimizer.step()


def generate():
    return [torch.empty(128 << 20, dtype=torch.uint8, device="cuda") for _ in range(7)]


def main():
    torch.set_num_threads(1)
    layers = [torch.nn.Linear(4096, 4096, bias=False, device="cuda") for _ in range(4)]
    model = torch.nn.Sequential(torch.nn.Linear(2048, 4096, bias=False, device="cuda"), *layers)
    optimizer, late = torch.optim.AdamW(model.parameters()), 0
    for step in harness.steps(1 << 30):  # steps
        learn(model, optimizer)
        late += bool(late or select.select([sys.stdin], [], [], 0)[0])
        if late == LATE_STEPS:
            try:
                generate()
            finally:
                harness.finish(step, gradients=sum(p.grad.nbytes for p in model.parameters()))


main()
