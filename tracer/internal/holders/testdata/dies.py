"""Dies of an error, and on its way out forgets the error, as Python's exit does."""

import atexit
import ctypes
import sys

from subject import block, tell, wait


def forget():
    tell()
    wait()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.last_traceback))
    sys.last_exc = sys.last_type = sys.last_value = sys.last_traceback = None
    tell()
    wait()


def work():
    results = [block("results") for _ in range(3)]
    raise MemoryError(len(results))


sys.excepthook = lambda *_: None
atexit.register(forget)
work()
