"""An engine that wakes for each rollout, beside a trainer with pinned buffers."""

import ctypes
import os
import sys

import harness
import torch

STEPS = 10
MIB = 1 << 20

ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
sleeper = ctypes.CDLL(sys.argv[1])
sleeper.fall_asleep.restype = ctypes.c_uint64
allocator = torch.cuda.memory.CUDAPluggableAllocator(sys.argv[1], "allocate", "release")
pool = torch.cuda.MemPool(allocator.allocator())
with torch.cuda.use_mem_pool(pool):
    weights = [torch.empty(size * MIB, dtype=torch.uint8, device="cuda") for size in (40, 100)]
    torch.empty(64 * MIB, dtype=torch.uint8, device="cuda")
asleep = sleeper.fall_asleep()


def rollout():
    sleeper.wake()
    torch.empty(30 * MIB, dtype=torch.uint8, device="cuda")
    sleeper.fall_asleep()


def train():
    torch.empty(4 * MIB, dtype=torch.uint8, pin_memory=True)
    torch.empty(10 * MIB, dtype=torch.uint8, device="cuda")


for _ in harness.steps(STEPS):
    rollout()
    train()

live, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
harness.finish(STEPS, live=live, reserved=reserved, driver=reserved - asleep, pinned=4 * MIB)
os._exit(0)
