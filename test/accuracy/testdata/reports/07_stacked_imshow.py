"""Video frames are shown by calling imshow on the same axes.

Each call lays a new image, with its own copy of the pixels, over the earlier ones. The cure is
to keep one image and replace its data.

https://github.com/matplotlib/matplotlib/issues/3472
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

FIXED = "--fixed" in sys.argv
plt.switch_backend("Agg")
rng = np.random.default_rng(0)


def read_frame():
    pixels = rng.integers(256, size=(90, 160, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((1120, 630), Image.Resampling.NEAREST)


plt.figure("preview", figsize=(4, 3))
shown = plt.imshow(read_frame())
for _ in range(100):
    frame = read_frame()
    if FIXED:
        shown.set_data(frame)
    else:
        plt.imshow(frame)  # culprit
    time.sleep(0.14)
print("images on the axes:", len(plt.gca().images))
