"""Has had its peak, and takes like steps without a rest until a line of input."""

import select
import sys

import harness
import torch


def forward(inputs):
    return [torch.empty_like(inputs) for _ in range(200)]


def update(outputs):
    return torch.empty_like(outputs[0])


torch.empty(900 << 20, dtype=torch.uint8, device="cuda")
batch = torch.empty(2 << 20, dtype=torch.uint8, device="cuda")
print("running", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    update(forward(batch))
harness.finish(0, peak=torch.cuda.max_memory_allocated(), reserved=torch.cuda.memory_reserved())
