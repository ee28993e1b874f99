"""Trains, and writes PyTorch's own snapshot of its peak, or of a failure, to a file.

The peak is in the middle of a step, beside a wholly free segment and a block on another stream.
"""

import json
import sys
import time

import torch

MIB = 1 << 20


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")  # allocates


def save():
    segments = torch.cuda.memory_snapshot()
    for segment in segments:
        for block in segment["blocks"]:
            if block["state"] != "active_allocated":
                block["requested_size"] = 0
    with open(sys.argv[1], "w") as file:
        json.dump(segments, file)


def step(last):
    (weight * 2).sum().backward()
    spike = empty(70 * MIB + 5)  # spike
    if last:
        save()
    del spike
    time.sleep(0.05)


def fail():
    pieces = [empty(3 * MIB) for _ in range(12)]
    del pieces[::2]
    try:
        empty(1 << 40)
    except torch.OutOfMemoryError:
        save()


weight = torch.ones(1000, device="cuda", requires_grad=True)
kept = [empty(size) for size in (4, 700, MIB, 5 * MIB, 30 * MIB)]
with torch.cuda.stream(torch.cuda.Stream()):
    streamed = empty(3 * MIB)
empty(40 * MIB)
for number in range(30):
    step(number == 29)
if sys.argv[2] == "failure":
    fail()
print(json.dumps({"steps": 30}))
