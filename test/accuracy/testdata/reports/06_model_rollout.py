"""A model is fed its own output while anomaly detection is on.

The state is never detached, so one graph spans the whole run, and anomaly mode attaches a
formatted stack trace to each of its nodes. The cure is to detach the state between steps.

https://github.com/pytorch/pytorch/issues/26408
"""

import sys
import time

import torch

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)
torch.autograd.set_detect_anomaly(True)

dynamics = torch.nn.Conv2d(8, 8, kernel_size=3, padding=1)


def advance(state):
    change = dynamics(state)  # culprit
    return torch.tanh(change)  # culprit


state = torch.randn(1, 8, 32, 32)
for _ in range(100):
    for _ in range(40):
        state = advance(state)  # culprit
    if FIXED:
        state = state.detach()
    time.sleep(0.12)
print("final energy", state.detach().square().mean().item())
