"""What the other scripts share. A test takes the addresses that one reports for live blocks."""

import ctypes
import json
import sys

blocks = {}


def note(form, address, size, layer="heap"):
    blocks.setdefault(form, []).append({"address": address, "size": size, "layer": layer})


def block(form):
    data = bytes(4096)
    note(form, id(data), len(data))
    return data


def tell(**facts):
    runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    print(json.dumps({"runtime": runtime, "blocks": blocks, **facts}), flush=True)


def allocator():
    """Returns the address of PyTorch's pointer to its CUDA allocator."""
    symbol = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL("libc10_cuda.so"), symbol))


def wait():
    """Returns false once the test has gone."""
    return bool(sys.stdin.readline())
