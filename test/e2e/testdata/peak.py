"""Has a peak of about so many MiB on the GPU in each step."""

import sys

import harness
import torch

STEPS = 6


def work():
    return torch.empty(int(sys.argv[1]) << 20, dtype=torch.uint8, device="cuda").numel()


def log():
    return torch.empty(8, device="cuda").numel()


for _ in harness.steps(STEPS):
    work()
    log()
harness.finish(STEPS, peak=torch.cuda.max_memory_allocated())
