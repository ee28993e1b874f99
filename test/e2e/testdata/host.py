"""Ways in which host memory grows. The argument picks one."""

import ctypes
import mmap
import os
import random
import sys
import threading
import time
from multiprocessing import shared_memory

import harness

STEPS = 40
MIB = 1 << 20
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
kept = []


def filled(size):
    return ctypes.c_void_p(ctypes.memset(libc.malloc(size), 1, size))


def metrics(step):
    """Small objects in every step, and now and then a large array."""
    kept.append([{"loss": random.random(), "tokens": step + i} for i in range(8000)])
    if step % 10 == 5:
        kept.append(b"x" * (40 * MIB))


def groups(_):
    """Process groups that are dropped but not destroyed, with their threads."""
    import torch.distributed as dist

    if not dist.is_initialized():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for _ in range(12):
        dist.new_group()


def offload(step):
    """Pinned buffers of ever new sizes."""
    import torch

    kept.append(torch.empty((3 + step % 3) * MIB, dtype=torch.uint8, pin_memory=True).fill_(1))


def aligned(_):
    for _ in range(40):
        pointer = ctypes.c_void_p()
        libc.posix_memalign(ctypes.byref(pointer), 4096, 100_000)
        ctypes.memset(pointer, 1, 100_000)


def survivors(step):
    """Small blocks that stay, between large ones that go."""
    if step < STEPS // 2:
        kept.append([(filled(60_000), filled(2000)) for _ in range(100)])
        return
    for large, _ in kept.pop(0):
        libc.free(large)


def arenas(_):
    """Each new thread leaves its temporaries in an arena of its own."""
    done = threading.Event()

    def work():
        blocks = [filled(100_000) for _ in range(50)]
        filled(2000)
        for block in blocks:
            libc.free(block)
        done.set()
        time.sleep(1000)

    threading.Thread(target=work, daemon=True).start()
    done.wait()


def segments(_):
    segment = shared_memory.SharedMemory(create=True, size=4 * MIB)
    segment.buf[:] = bytes(4 * MIB)
    segment.close()


def tensors(_):
    import torch

    kept.append(torch.ones(MIB))


def sparse(step):
    if step == 0:
        kept.append(mmap.mmap(-1, 16 << 30, flags=mmap.MAP_PRIVATE | 0x4000))  # MAP_NORESERVE
    kept[0][step * 4 * MIB : (step + 1) * 4 * MIB] = bytes(4 * MIB)


def references(step):
    """A forked worker that only reads, and so changes reference counts."""
    share = len(kept) // STEPS
    return sum(len(item) for item in kept[step * share : (step + 1) * share])


def main(fault):
    for step in harness.steps(STEPS):
        fault(step)
        time.sleep(0.08)
    harness.finish(STEPS, bytes_per_step=4 * MIB)


libc.mallopt(-8, 64)  # M_ARENA_MAX, which otherwise depends on the machine
if sys.argv[1] == "references":
    kept.extend(f"{i:090}" for i in range(1_000_000))
    if os.fork():
        sys.exit(os.wait()[1])
main(globals()[sys.argv[1]])
