"""Runs the named check through ctypes, on three shared devices of 1000 MiB."""

import multiprocessing
import os
import sys
import time
from ctypes import (
    CDLL,
    Structure,
    byref,
    c_char,
    c_int,
    c_size_t,
    c_void_p,
    create_string_buffer,
)

MIB = 1 << 20
OUT_OF_MEMORY = 2
POSIX_DESCRIPTOR = 1
POOL_USED_NOW = 7

driver = CDLL("libcuda.so.1")
runtime = CDLL("libcudart.so.12")


class IpcHandle(Structure):
    _fields_ = [("bytes", c_char * 64)]


def mib(count):
    return c_size_t(count * MIB)


def make(function, *arguments):
    """Calls a function whose first argument receives a pointer or a handle."""
    made = c_void_p()
    assert function(byref(made), *arguments) == 0
    return made


def try_malloc(count):
    return runtime.cudaMalloc(byref(c_void_p()), mib(count))


def used():
    free, total = c_size_t(), c_size_t()
    assert runtime.cudaMemGetInfo(byref(free), byref(total)) == 0
    return (total.value - free.value) / MIB


def start(work):
    """Forks a child that sends the result of its work, and then waits to be killed."""
    ours, theirs = multiprocessing.Pipe()

    def main():
        ours.close()
        theirs.send(work())
        theirs.recv()

    child = multiprocessing.get_context("fork").Process(target=main, daemon=True)
    child.start()
    theirs.close()
    return child, ours


def competition():
    child, pipe = start(lambda: try_malloc(700))
    assert pipe.recv() == 0
    assert (used(), try_malloc(301), try_malloc(300)) == (700, OUT_OF_MEMORY, 0)
    child.kill()
    child.join()
    assert (used(), try_malloc(700)) == (300, 0)


def race():
    children = [start(lambda: sum(try_malloc(1) == 0 for _ in range(1000))) for _ in range(4)]
    assert sum(pipe.recv() for _, pipe in children) == used() == 1000


def forked_child():
    inherited = make(runtime.cudaMalloc, mib(600))
    child, pipe = start(lambda: (used(), try_malloc(100), runtime.cudaFree(inherited), used()))
    assert pipe.recv() == (600, 0, 0, 700)
    assert runtime.cudaFree(inherited) == 0
    assert used() == 100
    child.kill()
    child.join()
    assert used() == 0


def context():
    os.environ["STANDIN_CONTEXT_MB"] = "600"
    _, pipe = start(lambda: (used(), runtime.cudaSetDevice(0), used()))
    assert pipe.recv() == (600, 0, 600)
    assert try_malloc(1) == OUT_OF_MEMORY
    assert (runtime.cudaSetDevice(1), used()) == (0, 600)


def visible_devices():
    def buses():
        count, text = c_int(), create_string_buffer(16)
        runtime.cudaGetDeviceCount(byref(count))
        for device in range(count.value):
            assert runtime.cudaDeviceGetPCIBusId(text, len(text), device) == 0
            yield int(text.value.split(b":")[1], 16)

    for value, want in {
        "2,0": [2, 0],
        "GPU-02000000-0000-0000-0000-000000000002,GPU-01": [1, 0],
        "1,7,0": [1],
        "1,1": [],
        "GPU-0": [],
        "": [],
    }.items():
        os.environ["CUDA_VISIBLE_DEVICES"] = value
        _, pipe = start(lambda: list(buses()))
        assert pipe.recv() == want, value

    os.environ["CUDA_VISIBLE_DEVICES"] = "2"
    _, pipe = start(lambda: try_malloc(5))
    assert pipe.recv() == 0
    del os.environ["CUDA_VISIBLE_DEVICES"]
    assert (used(), runtime.cudaSetDevice(2), used()) == (0, 0, 5)


def pitched():
    pitch = c_size_t()
    make(runtime.cudaMallocPitch, byref(pitch), c_size_t(1000), c_size_t(2048))
    assert (pitch.value, used()) == (1024, 2)


def pools():
    os.environ["STANDIN_CONTEXT_MB"] = "10"
    _, pipe = start(lambda: (runtime.cudaSetDevice(1), try_malloc(50)))
    assert pipe.recv() == (0, 0)
    assert runtime.cudaSetDevice(1) == 0
    pool = make(runtime.cudaDeviceGetDefaultMemPool, 1)

    for suffix in ("", "_ptsz"):
        plain = make(runtime["cudaMallocAsync" + suffix], mib(1), None)
        assert runtime.cudaSetDevice(0) == 0
        pooled = make(runtime["cudaMallocFromPoolAsync" + suffix], mib(2), pool, None)
        assert runtime.cudaSetDevice(1) == 0
        ours = c_size_t()
        assert runtime.cudaMemPoolGetAttribute(pool, POOL_USED_NOW, byref(ours)) == 0
        assert (ours.value, used()) == (3 * MIB, 73)
        for pointer in (plain, pooled):
            assert runtime["cudaFreeAsync" + suffix](pointer, None) == 0
        assert used() == 70


def handles():
    pinned, on_device, zero = 1, 1, c_size_t(0)
    properties = (c_int * 8)(pinned, POSIX_DESCRIPTOR, on_device, 0)
    handle = make(driver.cuMemCreate, mib(4), properties, zero)
    base = make(driver.cuMemAddressReserve, mib(4), zero, zero, zero)
    assert driver.cuMemMap(base, mib(4), zero, handle, zero) == 0
    retained = make(driver.cuMemRetainAllocationHandle, c_void_p(base.value + MIB))
    assert retained.value == handle.value

    descriptor = make(driver.cuMemExportToShareableHandle, handle, POSIX_DESCRIPTOR, zero)
    imported = make(driver.cuMemImportFromShareableHandle, descriptor, POSIX_DESCRIPTOR)
    assert (used(), driver.cuMemRelease(imported), used()) == (4, 0, 4)

    assert (driver.cuMemRelease(handle), driver.cuMemUnmap(base, mib(4)), used()) == (0, 0, 4)
    assert (driver.cuMemRelease(retained), used()) == (0, 0)
    assert driver.cuMemRetainAllocationHandle(byref(retained), base) != 0


def ipc():
    pointer, handle = make(runtime.cudaMalloc, mib(8)), IpcHandle()
    assert runtime.cudaIpcGetMemHandle(byref(handle), pointer) == 0
    assert runtime.cudaIpcOpenMemHandle(byref(c_void_p()), handle, 1) != 0
    assert runtime.cudaIpcCloseMemHandle(pointer) != 0

    def borrow():
        opened = make(runtime.cudaIpcOpenMemHandle, handle, 1)
        return used(), runtime.cudaIpcCloseMemHandle(opened), used()

    _, pipe = start(borrow)
    assert pipe.recv() == (8, 0, 8)


def latency():
    def seconds_per_call():
        pointer, handle, zero, size = c_void_p(), c_void_p(), c_size_t(0), mib(512)
        pinned, on_device = 1, 1
        properties = (c_int * 8)(pinned, 0, on_device, 0)
        base = make(driver.cuMemAddressReserve, size, zero, zero, zero)
        for function, *arguments in (
            (runtime.cudaMalloc, byref(pointer), size),
            (runtime.cudaFree, pointer),
            (driver.cuMemCreate, byref(handle), size, properties, zero),
            (driver.cuMemMap, base, size, zero, handle, zero),
            (driver.cuMemUnmap, base, size),
            (driver.cuMemRelease, handle),
        ):
            began = time.monotonic()
            assert function(*arguments) == 0
            yield time.monotonic() - began

    # A busy machine can stretch any one call, so only the fastest has an upper bound.
    assert min(seconds_per_call()) < 0.01
    os.environ["STANDIN_CALL_US"] = "20000"
    assert 0.02 <= min(seconds_per_call()) < 0.07
    os.environ["STANDIN_GIB_US"] = "100000"
    assert 0.07 <= min(seconds_per_call()) < 0.12


globals()[sys.argv[1]]()
