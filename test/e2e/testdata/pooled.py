"""Keeps a tensor in each step, and makes no other."""

import harness
import torch

STEPS, SIZE = 80, 2 << 20
torch.set_num_threads(1)
kept = []


def keep():
    kept.append(torch.ones(SIZE, dtype=torch.uint8))  # pooled


for _ in harness.steps(STEPS):
    keep()
harness.finish(STEPS, bytes_per_step=SIZE)
