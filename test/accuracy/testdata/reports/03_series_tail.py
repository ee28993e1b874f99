"""Only the last few values of each long Series are meant to be kept.

A slice is a view, so every short tail keeps the buffer of the whole Series. The cure is to copy
the slice.

https://github.com/pandas-dev/pandas/issues/60640
"""

import sys
import time

import numpy as np
import pandas as pd

FIXED = "--fixed" in sys.argv
rng = np.random.default_rng(0)


def load_readings():
    return pd.Series(rng.normal(size=250_000))


latest = {}
for sensor in range(110):
    level = load_readings().cumsum()  # culprit
    level = level.iloc[-5:]
    latest[sensor] = level.copy() if FIXED else level
    time.sleep(0.13)
print("mean level", pd.concat(latest).mean())
