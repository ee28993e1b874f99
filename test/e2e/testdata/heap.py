"""Leaks small blocks in one phase, while another makes and frees far more.

usage: heap.py LEAKED_BLOCKS [ROUNDS_OF_SHORT_LIVED_BLOCKS]
"""

import ctypes
import sys

import harness
import torch

BLOCKS = int(sys.argv[1])
SIZE = 1_000_000 // max(BLOCKS, 1)
ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else 1
STEPS = 200 if ROUNDS == 1 else 100
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 256))
optimizer = torch.optim.Adam(model.parameters())


def train():
    for _ in range(ROUNDS):
        texts = [bytes(600 + i % 3000) for i in range(10_000)]
    model(torch.randn(256, 256)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    return len(texts)


def annotate():
    for _ in range(BLOCKS):
        ctypes.memset(libc.malloc(SIZE), 1, SIZE)  # heap


torch.set_num_threads(1)
for _ in harness.steps(STEPS):
    train()
    annotate()
harness.finish(STEPS, bytes_per_step=BLOCKS * SIZE)
