"""Trains with so many small tensors that they are paused, and goes wrong after a line of input.

usage: paused.py FAULT

It needs a GPU of 1,024 MiB. Its last line has PyTorch's own account of each step's end, and of
its last failure.
"""

import io
import select
import sys
import time

import harness
import torch

FAULT, MIB, LATE_STEPS = sys.argv[1], 1 << 20, 60
truth = {"ends": [], "peak": 0}


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


FROZEN = [block(22).view(torch.float32) for _ in range(10 if FAULT == "unfreeze" else 0)]


def note_failure(*_):
    stats = torch.cuda.memory_stats()
    truth.update(
        live=stats["allocated_bytes.all.current"], reserved=stats["reserved_bytes.all.current"]
    )


def churn():
    for _ in range(2000):
        torch.empty(512, dtype=torch.uint8, device="cuda")


def learn(model, optimizer, rows):
    optimizer.zero_grad()
    hidden = torch.empty(rows, 1024, device="cuda")
    for layer in model:
        hidden = layer(hidden).relu()  # activations
    hidden.sum().backward()  # gradients
    optimizer.step()


def evaluate():
    results = []
    while True:
        results.append(block(30))  # results


def fragment():
    survivors = []
    for _ in range(6):
        block(100)
        survivors.append(block(2))
        survivors.append(block(98))
    del survivors[1::2]
    block(400)


def strand():
    with torch.cuda.stream(torch.cuda.Stream()):
        block(600)  # other stream
        survivor = block(2)
    return survivor, block(400)


def fill_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        block(600)  # pool
    return pool, block(400)


def keep_best():
    """Leaves less room than a step needs."""
    torch.cuda.empty_cache()
    return [block(110) for _ in range(7)]  # best


def unfreeze():
    for weights in FROZEN:
        weights.grad = torch.empty_like(weights)
    torch.optim.Adam(FROZEN).step()


def go_wrong(model, optimizer):
    if FAULT == "evaluation":
        evaluate()
    elif FAULT == "unfreeze":
        unfreeze()
    elif FAULT == "fragments":
        fragment()
    elif FAULT == "stream":
        strand()
    elif FAULT == "pool":
        fill_pool()
    elif FAULT == "gradients":
        block(1024 - (torch.cuda.memory_allocated() >> 20) + 30)
    elif FAULT == "batch":
        learn(model, optimizer, 40_000)
    elif FAULT == "retry":
        try:
            learn(model, optimizer, 40_000)
        except torch.OutOfMemoryError:
            learn(model, optimizer, 20_000)


def note_end():
    stats = torch.cuda.memory_stats()
    truth["ends"].append(
        [stats[name + "_bytes.all.current"] for name in ("allocated", "reserved", "inactive_split")]
    )
    truth["peak"] = max(truth["peak"], stats["allocated_bytes.all.peak"])
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()


def main():
    torch.set_num_threads(1)
    model = [torch.nn.Linear(1024, 1024, device="cuda") for _ in range(20)]  # weights
    if FAULT == "checkpoint":
        saved = io.BytesIO()
        torch.save([block(300)], saved)
        saved.seek(0)
        checkpoint = torch.load(saved)  # checkpoint
    optimizer = torch.optim.SGD(torch.nn.ModuleList(model).parameters(), lr=0.0, momentum=0.9)
    torch._C._cuda_attach_out_of_memory_observer(note_failure)
    late, kept = 0, []
    for step in harness.steps(1 << 30):  # steps
        churn()
        if FAULT == "best first" and late:
            kept = keep_best()
        learn(model, optimizer, 3000 if FAULT == "none" and late == 20 else 1000)
        if FAULT not in ("gradients", "none"):
            optimizer.zero_grad()
        late += bool(late or select.select([sys.stdin], [], [], 0)[0])
        if FAULT == "none" and late:
            kept = [block(1) for _ in range(late % 7)]
        elif FAULT.startswith("best"):
            kept = keep_best() if late and FAULT == "best" else []
        elif late:
            go_wrong(model, optimizer)
            block(600 + len(checkpoint))
        # A step ends in zero_grad or in a sleep.
        if FAULT == "none" and step % 2:
            optimizer.zero_grad()
        else:
            time.sleep(0.005)
        note_end()
        if late == LATE_STEPS:
            return step + 1, kept


try:
    harness.finish(main()[0], **truth)
except torch.OutOfMemoryError:
    harness.finish(len(truth["ends"]), **truth)
    sys.exit(1)
