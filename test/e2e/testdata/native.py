"""Leaks through a C interface, in the second of three phases, unless told "fixed"."""

import ctypes
import os
import sys

import harness

INTERFACE, VARIANT = sys.argv[1:]
STEPS = 20
SIZE = 3 << 20

if "IMPORT_TORCH" in os.environ:
    import torch  # noqa: F401 (it knows where libcudart is)

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
names = []


def acquire():
    """Returns the function that gives the memory back."""
    size = ctypes.c_size_t(SIZE)
    if INTERFACE == "cudaMalloc":
        cudart, pointer = ctypes.CDLL("libcudart.so.12"), ctypes.c_void_p()
        assert cudart.cudaMalloc(ctypes.byref(pointer), size) == 0  # cudaMalloc
        return lambda: cudart.cudaFree(pointer)
    if INTERFACE == "mmap":
        address = libc.mmap(None, size, 3, 0x22, -1, ctypes.c_long(0))  # mmap
        return lambda: libc.munmap(ctypes.c_void_p(address), size)
    name = f"/memphase-test-{os.getpid()}-{len(names)}".encode()
    names.append(name)
    descriptor = libc.shm_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)  # shm_open
    os.ftruncate(descriptor, SIZE)
    os.close(descriptor)
    return lambda: libc.shm_unlink(name)


def prepare():
    acquire()()


def exchange():
    release = acquire()
    if VARIANT == "fixed":
        release()


def tidy():
    acquire()()


def main():
    for _ in harness.steps(STEPS):
        prepare()
        exchange()
        tidy()
    harness.finish(STEPS, bytes_per_step=SIZE)


try:
    main()
finally:
    for leftover in names:
        libc.shm_unlink(leftover)
