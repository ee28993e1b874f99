"""Puts the allocator in a state for each line of input, and answers with PyTorch's account."""

import ctypes
import json
import random
import sys
import threading

import torch

MIB = 1 << 20
kept = []


def tensor(size, device=0):
    return torch.empty(size, dtype=torch.uint8, device=device)


def nothing():
    torch.cuda.init()


def only_cache():
    tensor(3 * MIB)


def mixed():
    choose = random.Random(0)
    made = [
        tensor(choose.choice([1, 700, 40_000, 3 * MIB + 1, 21 * MIB]), i % 2) for i in range(400)
    ]
    kept.extend(choose.sample(made, 150))


def other_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        kept.append(tensor(5 * MIB))
        tensor(50 * MIB)


def waiting():
    tensor(7 * MIB).record_stream(torch.cuda.Stream())


def private_pools():
    for number, keep in enumerate([True, False], start=1):
        end = (
            getattr(torch._C, "_cuda_endAllocateToPool", None)
            or torch._C._cuda_endAllocateCurrentStreamToPool
        )
        torch._C._cuda_beginAllocateToPool(0, (0, number))
        made = tensor(4 * MIB)
        end(0, (0, number))
        if keep:
            kept.append(made)


def reset():
    for device in range(2):
        torch.cuda.reset_peak_memory_stats(device)
        torch.cuda.reset_accumulated_memory_stats(device)


def empty_cache():
    torch.cuda.empty_cache()


def many():
    kept.extend(tensor(512) for _ in range(20_000))


def churn():
    def run():
        choose, passing = random.Random(0), [None] * 64
        while True:
            passing[choose.randrange(64)] = tensor(choose.randrange(1, 3 * MIB))

    threading.Thread(target=run, daemon=True).start()


def account():
    symbol = ctypes.c_void_p.in_dll(ctypes.CDLL("libc10_cuda.so"), sys.argv[1])
    keys = ("device", "address", "total_size", "stream", "blocks")
    keys += ("segment_pool_id", "segment_type", "is_expandable")
    return {
        "symbol": ctypes.addressof(symbol),
        "segments": [
            {key: segment[key] for key in keys} for segment in torch.cuda.memory_snapshot()
        ],
        "stats": [torch.cuda.memory_stats(device) for device in range(2)],
        "kept": [t.data_ptr() for t in kept if t.get_device() == 0],
    }


for line in sys.stdin:
    globals()[line.strip()]()
    print(json.dumps(account()), flush=True)
