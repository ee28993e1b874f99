"""Makes a tensor at each leaf of a tree of calls, so that no two have the same stack."""

import ctypes
import os
import sys

keep_tensors = ctypes.PyDLL(sys.argv[1]).keep_tensors


def descend(depth):
    if depth == 0:
        return keep_tensors(1)
    descend(depth - 1)
    return descend(depth - 1)


print(os.getpid(), flush=True)
for line in sys.stdin:
    print(descend(int(line)), flush=True)
