"""Holds about as many small objects as its first argument says. The second gives their shape.

It works all the time, and at each line of input says how fast that has gone.
"""

import gc
import mmap
import random
import select
import sys
import time

from subject import tell, wait


class Sample:
    def __init__(self, i):
        self.score = float(i)
        self.tokens = [i + 1000]


class Link:
    def __init__(self, previous):
        self.previous = previous


def grow(count, shape):
    global head
    if shape == "lists":
        rows.extend([[]] for _ in range(count // 2))
    elif shape == "chain":
        for _ in range(count):
            head = Link(head)
    elif shape == "cycles":
        for _ in range(count):
            link = Link(None)
            link.previous = link
    else:
        rows.extend({"id": f"{i}.", "sample": Sample(i)} for i in range(count // 6))
    if shape in ("shuffled", "lists"):
        random.shuffle(rows)


def work():
    """Maps and touches memory, for which it needs the lock that a reader takes."""
    start, rounds = time.monotonic(), 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        with mmap.mmap(-1, 1 << 16, mmap.MAP_PRIVATE) as pages:
            pages[::4096] = bytes(16)
        sum(range(5000))
        rounds += 1
    return rounds / (time.monotonic() - start)


gc.disable()
rows, head = [], None
grow(int(sys.argv[1]), sys.argv[2])
tell(rows=len(rows))
while True:
    rate = work()
    if not wait():
        break
    tell(rows=len(rows), rate=rate)
