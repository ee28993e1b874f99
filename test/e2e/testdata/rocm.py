"""Keeps a block of rocm.c in each step, unless told "fixed"."""

import ctypes
import sys
from pathlib import Path

import harness
import torch

LIBRARY, VARIANT = sys.argv[1:]
STEPS = 20
SIZE = 100 << 20

ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"), ctypes.RTLD_GLOBAL)
hip = ctypes.CDLL(LIBRARY)
hip.allocate.restype = ctypes.c_size_t


def work():
    hip.release(ctypes.c_size_t(hip.allocate(SIZE)), SIZE)


def remember():
    block = hip.allocate(SIZE)  # keeps
    if VARIANT == "fixed":
        hip.release(ctypes.c_size_t(block), SIZE)


for _ in harness.steps(STEPS):
    work()
    remember()
harness.finish(STEPS, bytes_per_step=SIZE)
