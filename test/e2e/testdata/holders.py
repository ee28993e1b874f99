"""Leaks in every way that needs a holder named, for as many seconds as its last argument says.

Its first argument is a torch device, or "plain" for blocks of Python's own. It is busy: its
steps take milliseconds, and another thread makes and drops objects all the time.
"""

import functools
import gc
import sys
import threading
import time

import harness

gc.disable()
DEVICE, SECONDS = sys.argv[1], float(sys.argv[2])
if DEVICE == "plain":
    STEP_SECONDS = 0.05
    make = functools.partial(bytes, 256 << 10)
else:
    import torch

    STEP_SECONDS = 0.005
    torch.set_num_threads(1)
    make = functools.partial(torch.ones, 64, device=DEVICE)


class Logger:
    def __init__(self):
        self.rows = []

    def log(self, step):
        self.rows.append({"logprobs": make(), "step": step})  # attribute


class Trainer:
    def __init__(self):
        self.logger = Logger()


class Meter:
    total_loss = 0


class Batch:
    def __init__(self):
        self.data = make()  # cycle
        self.meta = {"batch": self}


def recorder():
    seen = []

    def record():
        seen.append(make())  # closure

    return record


def churn():
    while True:
        scratch = [{"n": [i]} for i in range(300)]
        time.sleep(len(scratch) / 1e6)


def learn():
    # Half of the blocks of this line are only passing.
    inputs = [make() for _ in range(2)]  # graph
    loss = (weight * inputs[0]).sum()
    meter.total_loss = meter.total_loss + loss
    head = torch.nn.Parameter(template)
    (head * 2).sum().backward()  # gradients
    heads.append(head)


def main():
    history = []
    end, steps = time.monotonic() + SECONDS, 0
    while time.monotonic() < end:
        kept.append(make())  # global
        history.append(make())  # local
        trainer.logger.log(steps)
        record()
        Batch()
        if DEVICE != "plain":
            learn()
        time.sleep(STEP_SECONDS)
        if (steps := steps + 1) == 10:
            print("running", flush=True)
    harness.finish(steps)


kept, trainer, record, meter = [], Trainer(), recorder(), Meter()
if DEVICE != "plain":
    template, weight, heads = make(), make().requires_grad_(), torch.nn.ParameterList()
    # The first call imports much.
    learn()
threading.Thread(target=churn, daemon=True).start()
main()
