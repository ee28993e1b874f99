"""Leaks an eighth of the machine's memory on the GPU, and then asks for nine tenths."""

import contextlib
import os

import harness
import torch

STEPS = 16
MACHINE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
SIZE = MACHINE // 8 // STEPS >> 21 << 21
kept = []


def work():
    torch.empty(1 << 20, device="cuda")


def remember():
    kept.append(torch.empty(SIZE, dtype=torch.uint8, device="cuda"))  # keeps


for _ in harness.steps(STEPS):
    work()
    remember()
with contextlib.suppress(torch.OutOfMemoryError):
    torch.empty(MACHINE // 10 * 9, dtype=torch.uint8, device="cuda")
harness.finish(STEPS, bytes_per_step=SIZE)
