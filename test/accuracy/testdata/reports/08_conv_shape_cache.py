"""A convolutional network on the CPU sees a new input size on every call.

oneDNN builds kernels for each shape and keeps them in native caches. The entries are small, but
they lie between the large temporaries and fragment the heap, so most of the growth is freed
memory that malloc cannot reuse or return. The cure is to pad all inputs to one size.

https://github.com/uxlfoundation/oneDNN/issues/489
"""

import random
import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)

model = nn.Sequential(
    nn.Conv2d(3, 16, kernel_size=3, padding=1),
    nn.ReLU(),
    nn.Conv2d(16, 32, kernel_size=5, stride=2, padding=2),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
).eval()

random.seed(0)
for _ in range(150):
    size = (256, 256) if FIXED else (random.randint(96, 256), random.randint(96, 256))
    pages = torch.rand(2, 3, *size)  # culprit
    with torch.no_grad():
        features = model(pages)  # culprit
    time.sleep(0.085)
print("features", tuple(features.shape))
