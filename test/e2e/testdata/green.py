"""Keeps a mapping in each step, in one of many greenlets, which share one C stack by copying it."""

import mmap
import time

import harness
from greenlet import getcurrent, greenlet

STEPS, SIZE = 30, 1 << 20
kept = []


def serve(number, depth=0):
    if depth < number:
        return next(map(serve, [number], [depth + 1]))
    while True:
        block = mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE)  # serve
        if number == 3:
            kept.append(block)
        del block
        getcurrent().parent.switch()


def dispatch(tasks):
    for number, task in enumerate(tasks):
        task.switch(number)


def rest():
    time.sleep(0.02)


def main():
    tasks = [greenlet(serve) for _ in range(20)]
    for _ in harness.steps(STEPS):
        dispatch(tasks)
        rest()
    harness.finish(STEPS, bytes_per_step=len(kept) * SIZE // STEPS)


main()
