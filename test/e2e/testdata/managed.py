"""Keeps a block of managed memory in each step. On an attach, it writes to a part of another."""

import ctypes
import sys

import harness

STEPS = 20
SIZE = 4 << 20
TOUCHED = int(sys.argv[1])

cudart = ctypes.CDLL("libcudart.so.12")


def allocate(size):
    pointer = ctypes.c_void_p()
    assert cudart.cudaMallocManaged(ctypes.byref(pointer), ctypes.c_size_t(size), 1) == 0  # keeps
    return pointer


def work():
    cudart.cudaFree(allocate(SIZE))


def remember():
    allocate(SIZE)


def touch_a_quarter():
    ctypes.memset(allocate(4 * TOUCHED), 1, TOUCHED)


for _ in harness.steps(STEPS, on_attach=touch_a_quarter):
    work()
    remember()
harness.finish(STEPS, bytes_per_step=SIZE)
