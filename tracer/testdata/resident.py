"""Touches some private and some shared memory when told to."""

import mmap
import os
import sys

private_size, shared_size = map(int, sys.argv[1:])
kept = []
print(os.getpid(), flush=True)
for _ in sys.stdin:
    for size, flags in (private_size, mmap.MAP_PRIVATE), (shared_size, mmap.MAP_SHARED):
        memory = mmap.mmap(-1, size, flags)
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1
        kept.append(memory)
    # A call from a new line ends the interval.
    mmap.mmap(-1, mmap.PAGESIZE).close()
    print(0, flush=True)
