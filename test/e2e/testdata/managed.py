"""Keeps a block of managed memory in each step. The host writes to the bytes that it is told."""

import ctypes
import sys

import harness

STEPS = 20
SIZE = 4 << 20

cudart = ctypes.CDLL("libcudart.so.12")


def allocate(size):
    pointer = ctypes.c_void_p()
    assert cudart.cudaMallocManaged(ctypes.byref(pointer), ctypes.c_size_t(size), 1) == 0  # keeps
    return pointer


def work():
    cudart.cudaFree(allocate(SIZE))


def remember():
    allocate(SIZE)


ctypes.memset(allocate(4 * int(sys.argv[1])), 1, int(sys.argv[1]))
for _ in harness.steps(STEPS):
    work()
    remember()
harness.finish(STEPS, bytes_per_step=SIZE)
