"""Runs out of memory in forward and in backward, and goes on."""

import sys

import harness
import torch

DEVICE = sys.argv[1]
STEPS = 10
TOO_MUCH = 1 << 56


class Greedy(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x * 2

    @staticmethod
    def backward(_, gradient):
        return gradient + torch.empty(TOO_MUCH, dtype=torch.uint8, device=DEVICE)


def attempt(step, work):
    try:
        work()
    except RuntimeError as error:
        # The rest of the message has sizes of other processes in it.
        print(step, type(error).__name__, str(error)[:40], flush=True)


def main():
    torch.manual_seed(0)
    weights = torch.randn(4096, device=DEVICE, requires_grad=True)
    for step in harness.steps(STEPS):
        attempt(step, lambda: torch.empty(TOO_MUCH, dtype=torch.uint8, device=DEVICE))
        attempt(step, lambda: Greedy.apply(weights).sum().backward())
        weights.square().sum().backward()
        held = torch.cuda.memory_allocated() if DEVICE == "cuda" else 0
        print(step, weights.grad.sum().item(), held, flush=True)
    harness.finish(STEPS)


main()
