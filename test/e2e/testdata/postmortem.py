"""Has a peak that no stack change marks, then runs out of memory, and frees all at once."""

import harness
import torch

MIB = 1 << 20
STEPS = 12


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")  # block


def main():
    weights = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")  # weights
    for step in harness.steps(STEPS):
        scratch = [block(20) for _ in range(30 if step == 9 else 2)]
        del scratch
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    first = torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")  # first
    try:
        block(900)
    except torch.OutOfMemoryError:
        live, free = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0]
        del first, weights
    harness.finish(STEPS, live=live, peak=peak, free=free)


main()
