"""Loads the runtime from its path, with no PyTorch and no help from the environment."""

import ctypes
import sys

MIB = 1 << 20
OUT_OF_MEMORY = 2

runtime = ctypes.CDLL(sys.argv[1])


def used():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert runtime.cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total)) == 0
    return total.value - free.value


def permissions(address):
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, flags = line.split()[:2]
            start, end = (int(bound, 16) for bound in span.split("-"))
            if start <= address < end:
                return flags
    return None


pointer = ctypes.c_void_p()
assert runtime.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(3 * MIB)) == 0
assert used() == 3 * MIB
assert permissions(pointer.value) == "---p"
assert runtime.cudaFree(pointer) == 0
assert used() == 0
assert runtime.cudaFree(pointer) != 0
assert runtime.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(-1)) == OUT_OF_MEMORY
