"""Maps and unmaps at a great rate, and now and then keeps a like mapping on another line."""

import mmap
import os
import sys

SIZE = 1 << 16
kept = []


def churn(rounds: int) -> int:
    for _ in range(rounds):
        for _ in range(2000):
            mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE).close()
        kept.append(mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE))
    return sys._getframe().f_lineno - 1


print(os.getpid(), flush=True)
for command in sys.stdin:
    print(churn(int(command)), flush=True)
