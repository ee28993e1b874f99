"""Loops whose phases are ranges or marks. The argument picks one. Each leaks in one phase."""

import asyncio
import contextlib
import sys

import harness
import torch
from torch.profiler import record_function

STEPS, FIRST = 20, 700
kept = []


def work(keep=False):
    tensor = torch.ones(1000)  # work
    if keep:
        kept.append(tensor)


def recorded():
    for step in harness.steps(STEPS):
        with record_function(f"load batch {step}"):
            work()
        with record_function("update"):
            work()
            inner()
        work()


@record_function("inner")
def inner():
    work(keep=True)


def nvtx():
    """An exception skips two pops in every step, as at a caught out-of-memory error."""

    def failing():
        torch.cuda.nvtx.range_push("failing")
        torch.cuda.nvtx.range_push("deeper")
        work()
        raise MemoryError

    for _ in harness.steps(STEPS):
        torch.cuda.nvtx.range_push("attempt")
        with contextlib.suppress(MemoryError):
            failing()
        work()
        torch.cuda.nvtx.range_pop()
        with torch.cuda.nvtx.range("retry"):
            work(keep=True)


def marked():
    import memphase

    @memphase.phase("score")
    def score():
        work(keep=True)

    for step in harness.steps(STEPS):
        for micro_batch in range(2):
            memphase.step(FIRST + step)
            with memphase.phase("rollout"):
                work()
                if micro_batch:
                    score()
            work()


def concurrent():
    """Each task's phase stays open while the other runs."""
    import memphase

    async def task(name, turns, keep):
        with memphase.phase(name):
            for _ in range(turns):
                await asyncio.sleep(0)
                work(keep)

    async def main():
        for step in harness.steps(STEPS):
            memphase.step(FIRST + step)
            await asyncio.gather(task("left", 1, True), task("right", 3, False))

    asyncio.run(main())


globals()[sys.argv[1]]()
harness.finish(STEPS, bytes_per_step=4000)
