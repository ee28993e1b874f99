"""A trainer beside an engine that sleeps. It runs out of memory once, in its last step but one.

The second argument says how the engine begins:
  asleep   it never wakes
  dozing   it is asleep between steps, and wakes for each rollout
  awake    it first goes to sleep after the tests have attached
  busy     it is made on a second line of input, until which step 5 repeats with many tensors
"""

import collections
import ctypes
import os
import select
import sys

import harness
import torch

MIB = 1 << 20
library, start = sys.argv[1:]
STEPS = 24 if start == "busy" else 12
FIRST_ROLLOUT = {"asleep": STEPS, "dozing": 0, "awake": 8, "busy": 8}[start]

ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
sleeper = ctypes.CDLL(library)
sleeper.fall_asleep.restype = ctypes.c_uint64
allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "allocate", "release")


def tensor(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


class Engine:
    def __init__(self):
        self.pool = torch.cuda.MemPool(allocator.allocator())
        with torch.cuda.use_mem_pool(self.pool):
            self.tensors = [tensor(size) for size in (4, 300, 500)]
            tensor(64)
        self.unmapped = 0

    def sleep(self):
        self.unmapped = sleeper.fall_asleep()

    def rollout(self):
        if self.unmapped:
            sleeper.wake()
        tensor(30)
        self.sleep()


def train():
    # A loop here would pass for the steps.
    collections.deque(map(tensor, [10] * (3000 if start == "busy" else 1)), maxlen=0)


def fail():
    batch = tensor(200)
    facts = {"live": torch.cuda.memory_allocated() - sum(t.numel() for t in engine.tensors)}
    try:
        tensor(8000)
    except torch.OutOfMemoryError:
        facts["free"] = torch.cuda.mem_get_info()[0]
    del batch
    return facts


weights = tensor(50)
if start != "asleep":
    # A private pool that never sleeps, like a CUDA graph's.
    graphs = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(graphs):
        static = tensor(20)
if start != "busy":
    engine = Engine()
if start in ("asleep", "dozing"):
    engine.sleep()

step = 0
for _ in harness.steps(sys.maxsize):
    if start == "busy" and step == 6:
        engine = Engine()
    if step >= FIRST_ROLLOUT:
        engine.rollout()
    train()
    if step == STEPS - 2:
        at_failure = fail()
    if start != "busy" or step != 5 or select.select([sys.stdin], [], [], 0)[0]:
        step += 1
    if step == STEPS:
        break

reserved = torch.cuda.memory_reserved()
harness.finish(STEPS, reserved=reserved, driver=reserved - engine.unmapped, **at_failure)
os._exit(0)
