"""Calls C, which calls Python, which calls C, for each line of input."""

import ctypes
import os
import sys

library = ctypes.CDLL(sys.argv[1])


def innermost():
    library.variable_frame(8)


@ctypes.CFUNCTYPE(None)
def called_back():
    innermost()


def outermost():
    library.call_back(called_back)


print(os.getpid(), flush=True)
for _ in sys.stdin:
    outermost()
