"""Has the machine's GPUs 1 and 3 as its 0 and 1, as in a pod, and leaks on the second."""

import os

import harness
import torch

STEPS = 20
SIZE = 40 << 20

# The stand-in reads the variable once, and then it leaves no sign of which GPUs are hidden.
os.environ["CUDA_VISIBLE_DEVICES"] = "1,3"
kept = [torch.empty(100 << 20, dtype=torch.uint8, device="cuda:0")]
del os.environ["CUDA_VISIBLE_DEVICES"]
kept.append(torch.empty(2000 << 20, dtype=torch.uint8, device="cuda:1"))


def work():
    torch.empty(1 << 20, device="cuda:0")


def remember():
    kept.append(torch.empty(SIZE, dtype=torch.uint8, device="cuda:1"))  # keeps


for _ in harness.steps(STEPS):
    work()
    remember()
harness.finish(STEPS, bytes_per_step=SIZE)
