"""The PyTorch profiler records for the whole run.

It buffers an event for every operator and Python call in native memory until it is stopped. The
cure is to record only a short window.

https://github.com/plasma-umass/scalene/pull/1004
"""

import sys
import time

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)

model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(8, 8), nn.ReLU())))
profiler = profile(activities=[ProfilerActivity.CPU], record_shapes=True, with_stack=True)

profiler.start()
for step in range(100):
    for _ in range(25):
        request = torch.randn(4, 8)  # culprit
        with torch.no_grad():
            answer = model(request)  # culprit
    if FIXED and step == 0:
        profiler.stop()
    time.sleep(0.14)
if not FIXED:
    profiler.stop()
print("last answer", answer.sum().item())
