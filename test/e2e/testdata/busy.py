"""A job that does little but allocate, and leaks on the heap, until its input ends."""

import ctypes
import os
import select
import sys
import time

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
tensors = ctypes.CDLL(os.environ["TENSORS"])


def leak():
    for _ in range(200):
        ctypes.memset(libc.malloc(20_000), 1, 20_000)


def churn():
    tensors.churn_tensors(ctypes.c_long(int(os.environ["CHURN"])))
    time.sleep(0.02)


print("paused", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    leak()
    churn()
