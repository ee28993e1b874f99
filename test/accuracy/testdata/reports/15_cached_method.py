"""A method of a per-file reader is wrapped in functools.lru_cache.

The cache belongs to the class and its keys include self, so each reader and its arrays outlive
their use. The cure is to clear the cache when a file is done.

https://github.com/AllenInstitute/ipfx/issues/495
"""

import functools
import sys
import time

import numpy as np

FIXED = "--fixed" in sys.argv


class Recording:
    def __init__(self, seed):
        self.voltage = np.random.default_rng(seed).random((4, 60_000))  # culprit

    @functools.lru_cache(maxsize=None)  # noqa: B019, UP033
    def sweep_mean(self, sweep):
        return float(self.voltage[sweep].mean())


def baseline(seed):
    recording = Recording(seed)  # culprit
    return min(recording.sweep_mean(sweep) for sweep in range(4))


total = 0.0
for seed in range(120):
    total += baseline(seed)  # culprit
    if FIXED:
        Recording.sweep_mean.cache_clear()
    time.sleep(0.12)
print("mean baseline", total / 120)
