"""A step for each known cause of growth that no rebuilt report shows, on the real library.

The arguments are the name of the cause, and the seconds to run for.
"""

import asyncio
import concurrent.futures
import functools
import io
import itertools
import logging
import os
import queue
import sys
import time
from unittest import mock

FIXED = "--fixed" in sys.argv
MIB = 1 << 20
KEPT = []


def batch():
    return b"x" * (MIB + len(sys.argv))


def open_figures():
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot as plt

    def step():
        figure = plt.figure(figsize=(8, 6))
        figure.savefig(io.BytesIO(), format="raw")
        if FIXED:
            plt.close(figure)

    return step


def profiler_left_on():
    import torch

    profiler, count = (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]),
        torch.ones(4),
    )
    KEPT.append(profiler)
    profiler.start()
    if FIXED:
        profiler.stop()

    def step():
        for _ in range(400):
            count.add_(1)

    return step


def recompilation():
    import torch

    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    layers = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(12)))
    model, lengths = (
        torch.compile(lambda x: layers(x), backend="eager", dynamic=FIXED),
        itertools.count(2),
    )
    model(torch.ones(2, 8))
    return lambda: model(torch.ones(next(lengths), 8))


def jax_recompilation():
    import jax
    import numpy as np

    @jax.jit
    def normalize(rows):
        return jax.nn.softmax(rows @ rows.T).sum()

    lengths = itertools.repeat(2) if FIXED else itertools.count(2)
    return lambda: float(normalize(np.ones((next(lengths), 8), "float32")))


def onednn_cache():
    import torch

    torch.set_num_threads(1)
    layer, widths = torch.nn.Conv2d(8, 8, 3), itertools.count(64)

    @torch.no_grad()
    def step():
        for _ in range(2):
            layer(torch.ones(2, 8, 8, 64 if FIXED else next(widths)))

    return step


def arrow_slices():
    import pyarrow as pa
    import pyarrow.compute as pc

    column = pa.array(range(MIB // 4))

    def step():
        table = pa.table({"score": pc.add(column, 1)})
        KEPT.append(table.take([0, 1]) if FIXED else table.slice(0, 2))

    return step


def itertools_cycle():
    source = (batch() for _ in itertools.count())
    batches = source if FIXED else itertools.cycle(source)
    return lambda: next(batches)


def itertools_tee():
    first, second = itertools.tee(b"x" * (MIB // 64 + n % 2) for n in itertools.count())

    def step():
        for _ in range(64):
            next(first)
            if FIXED:
                next(second)

    return step


class Encoder:
    @functools.lru_cache(maxsize=2 if FIXED else None)  # noqa: B019
    def table(self):
        return batch()


def limit_cache():
    return lambda: Encoder().table()


def executor_backlog():
    pool = concurrent.futures.ThreadPoolExecutor(1)

    def step():
        future = pool.submit(lambda _: time.sleep(0.001 if FIXED else 1), batch())
        if FIXED:
            future.result()

    return step


def kept_futures():
    pool = concurrent.futures.ThreadPoolExecutor(1)
    data = batch()

    def step():
        KEPT.append(pool.submit(data.upper))
        if FIXED:
            KEPT.pop().result()

    return step


def through(frames):
    def step():
        frames.put(batch())
        if FIXED:
            frames.get()

    return step


def limit_queue():
    return through(queue.Queue())


def replace_simple_queue():
    return through(queue.SimpleQueue())


def truncate_buffer():
    log = io.StringIO()

    def step():
        for n in range(200):
            log.write(f"{n:4000}")
        if FIXED:
            log.seek(0)
            log.truncate()

    return step


def end_tasks():
    loop = asyncio.new_event_loop()

    async def wait(data):
        await asyncio.sleep(0 if FIXED else 3600)
        return len(data)

    def step():
        task = loop.create_task(wait(batch()))
        KEPT.append(task)
        task.add_done_callback(KEPT.remove)
        loop.run_until_complete(asyncio.sleep(0.001))

    return step


def remove_hook():
    import torch

    layer = torch.nn.Linear(8, 8)

    def step():
        mask = torch.ones(MIB // 4)
        handle = layer.register_forward_hook(lambda *_: mask.numel() and None)
        layer(torch.ones(8))
        if FIXED:
            handle.remove()

    return step


class Tagged(logging.Handler):
    def __init__(self):
        super().__init__()
        self.spare = batch()


def logging_handlers():
    logger = logging.getLogger("job")

    def step():
        handler = Tagged()
        logger.addHandler(handler)
        if FIXED:
            logger.removeHandler(handler)

    return step


def mock_calls():
    writer = mock.Mock()

    def step():
        writer(batch())
        if FIXED:
            writer.reset_mock()

    return step


def pace():
    time.sleep(0.06)


def main():
    step = globals()[sys.argv[1].replace("-", "_")]()
    deadline = time.monotonic() + float(sys.argv[2])
    while time.monotonic() < deadline:
        step()
        pace()
    # Neither the profiler's results nor the executor's backlog are worth waiting for.
    os._exit(0)


main()
