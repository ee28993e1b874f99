"""Makes garbage and collects it when told to, and says what gc.get_stats does."""

import gc
import mmap
import os
import sys


def collect() -> int:
    gc.disable()
    plain = mmap.mmap(-1, int(sys.argv[1]), flags=mmap.MAP_PRIVATE)
    cycle: list[object] = [mmap.mmap(-1, int(sys.argv[1]), flags=mmap.MAP_PRIVATE)]
    cycle.append(cycle)
    del plain, cycle
    gc.collect(0)
    return gc.collect()


COMMANDS = {
    "collect": collect,
    "runs": lambda: sum(generation["collections"] for generation in gc.get_stats()),
    "full": lambda: gc.get_stats()[-1]["collections"],
}

# No run may come unasked.
gc.set_threshold(1_000_000)
print(os.getpid(), flush=True)
for command in sys.stdin:
    print(COMMANDS[command.strip()](), flush=True)
