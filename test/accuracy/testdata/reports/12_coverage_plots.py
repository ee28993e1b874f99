"""A plotting function saves its figure and never closes it.

The pyplot registry keeps every open figure, along with its artists and its rendered pixels. The
cure is to close the figure after saving.

https://github.com/virajbdeshpande/AmpliconArchitect/issues/64
"""

import gc
import io
import sys
import time

import matplotlib.pyplot as plt
import numpy as np

FIXED = "--fixed" in sys.argv
plt.switch_backend("Agg")
rng = np.random.default_rng(0)


def plot_coverage(coverage):
    figure, axes = plt.subplots(figsize=(10, 6))  # culprit
    axes.plot(coverage)  # culprit
    axes.set_axis_off()
    picture = io.BytesIO()
    figure.savefig(picture, format="raw")  # culprit
    if FIXED:
        plt.close(figure)
    return picture.tell()


written = 0
for _ in range(70):
    written += plot_coverage(rng.normal(size=500).cumsum())  # culprit
    gc.collect()
    time.sleep(0.18)
print("wrote", written, "bytes")
