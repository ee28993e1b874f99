"""Each validation round starts a prefetching iterator and drops it half read.

Its thread stays blocked on the full queue, and so keeps the iterator and the waiting batches.
The cure is to close the iterator.

https://github.com/google/grain/issues/1021
"""

import queue
import sys
import threading
import time

import numpy as np

FIXED = "--fixed" in sys.argv


class Prefetcher:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.ready = queue.Queue(maxsize=3)
        self.closed = False
        self.thread = threading.Thread(target=self.fill, daemon=True)
        self.thread.start()

    def fill(self):
        while not self.closed:
            batch = self.rng.random((32, 64, 64), dtype=np.float32)  # culprit
            self.ready.put(batch)

    def close(self):
        self.closed = True
        while not self.ready.empty():
            self.ready.get()
        self.thread.join()


for step in range(100):
    validation = Prefetcher(step)
    score = sum(validation.ready.get().mean() for _ in range(2)) / 2
    if FIXED:
        validation.close()
    time.sleep(0.145)
print("score", score)
