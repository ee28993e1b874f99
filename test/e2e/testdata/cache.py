"""Churns PyTorch's CUDA cache, beside some memory straight from the driver."""

import ctypes
import os
import random
import sys

import harness
import torch

STEPS = 20
MIB = 1 << 20
DRIVER_BYTES = 48 * MIB
ENDING = sys.argv[1]
SETTING = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")


def tensor(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")  # segment


def shuffle(survivors):
    sizes = [random.choice([700, 300_000, 3 * MIB, 15 * MIB, 70 * MIB]) for _ in range(40)]
    made = [tensor(size + random.randrange(size)) for size in sizes]
    survivors.append(random.choice(made))
    del survivors[:-6]


def workspace():
    pointer = ctypes.c_uint64()
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(DRIVER_BYTES)) == 0
    assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(1 << 50)) != 0


def main():
    random.seed(1)
    torch.ones(1, device="cuda")  # The first kernel makes the context.
    survivors = []
    for step in harness.steps(STEPS):
        shuffle(survivors)
        if step == 10:
            workspace()
        if step == 8 or step == STEPS - 1 and ENDING == "emptied":
            torch.cuda.empty_cache()
        # cudaFree gives no size, so a segment from before an attach leaves at the next tensor.
        if step == STEPS - 1 and "expandable_segments:False" in SETTING:
            survivors.pop()

    live, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    if ENDING == "waits":
        print("waiting", flush=True)
        sys.stdin.readline()
    torch.cuda.empty_cache()
    returnable = reserved - torch.cuda.memory_reserved()
    harness.finish(STEPS, live=live, reserved=reserved, returnable=returnable, driver=DRIVER_BYTES)


main()
