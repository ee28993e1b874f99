"""Waits until cudaMalloc has lost its probes, and then calls it. PyTorch calls it first."""

import ctypes
import time

import harness
import torch

runtime = ctypes.CDLL("libcudart.so.12")
entry = ctypes.cast(runtime.cudaMalloc, ctypes.c_void_p).value
SIZE = 6 << 20

for step in harness.steps(8):
    if step == 5:
        probed = ctypes.string_at(entry, 128)
        kept = [torch.empty(SIZE, device="cuda") for _ in range(2)]
        deadline = time.monotonic() + 30
        while ctypes.string_at(entry, 128) == probed:
            assert time.monotonic() < deadline, "the probes have stayed"
            time.sleep(0.05)
        blocks = [ctypes.c_void_p() for _ in range(3)]
        for block in blocks:
            runtime.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(SIZE))
        runtime.cudaFree(blocks[0])
    time.sleep(0.01)
harness.finish(8, live=2 * SIZE)
