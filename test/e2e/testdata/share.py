"""Shares memory in each of the ways that jobs do, and keeps it for a few steps."""

import ctypes
import json
import mmap
import os
import tempfile
from multiprocessing import shared_memory

import harness
import torch
import torch.multiprocessing as mp

MIB = 1 << 20
libc = ctypes.CDLL(None)


def worker(queue, done, strategy, size):
    mp.set_sharing_strategy(strategy)
    queue.put(torch.ones(size, dtype=torch.uint8).share_memory_())  # torch
    done.wait()


def receive(strategy, size):
    mp.set_sharing_strategy(strategy)
    context = mp.get_context("fork")
    queue, done = context.SimpleQueue(), context.Event()
    process = context.Process(target=worker, args=(queue, done, strategy, size), daemon=True)
    process.start()
    return queue.get(), process, done


def named(size):
    name = f"/memphase-test-{os.getpid()}-{size}"
    descriptor = libc.shm_open(name.encode(), os.O_CREAT | os.O_RDWR, 0o600)  # named
    os.ftruncate(descriptor, size)
    mapping = mmap.mmap(descriptor, size)
    os.close(descriptor)
    return name, mapping


received = [receive("file_descriptor", 1 * MIB), receive("file_system", 2 * MIB)]
block = shared_memory.SharedMemory(create=True, size=3 * MIB)  # block
memfd = libc.memfd_create(b"scratch", 0)  # memfd
os.write(memfd, bytes(4 * MIB))
plasma, path = tempfile.mkstemp(dir="/dev/shm")  # mkstemp
os.unlink(path)
os.ftruncate(plasma, 5 * MIB)
store = mmap.mmap(plasma, 5 * MIB)
victim, orphan = named(6 * MIB), named(7 * MIB)
print(json.dumps([victim[0], orphan[0]]), flush=True)

for _ in harness.steps(12):
    torch.ones(10)

libc.shm_unlink(victim[0].encode())
block.close()
block.unlink()
for _, process, done in received:
    done.set()
    process.join()
harness.finish(12)
