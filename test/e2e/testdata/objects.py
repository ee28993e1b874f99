"""Keeps small objects in one phase, while another makes short-lived ones.

The arguments are the KiB of each in a step.
"""

import sys
import time

import harness

STEPS = int(sys.argv[3])
LINK = sys.getsizeof((None,) * 3)
KEPT, PASSING = (int(kib) * 1024 // LINK for kib in sys.argv[1:3])


def prepare():
    chain = None
    for _ in range(PASSING):
        chain = (chain, None, None)


def log(chain):
    for _ in range(KEPT):
        chain = (chain, None, None)  # python
    return chain


history = None
for _ in harness.steps(STEPS):
    prepare()
    history = log(history)
    time.sleep(0.002)
harness.finish(STEPS, bytes_per_step=KEPT * LINK)
