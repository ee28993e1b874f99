"""Takes steps until its input ends. It leaks if the first argument is "leaky".

It loads $LIBRARY if that is set, and starts $WORKERS short-lived processes in each step.
"""

import ctypes
import mmap
import os
import select
import sys
import time

LEAKY = sys.argv[1] == "leaky"
WORKERS = int(os.environ.get("WORKERS", 0))
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", 0.02))
kept = []


def fetch():
    mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE).close()
    for worker in range(WORKERS):
        pid = os.fork()
        if pid == 0 and worker % 2:
            os.execv("/bin/true", ["true"])
        if pid == 0:
            os._exit(0)
        os.waitpid(pid, 0)
    time.sleep(STEP_SECONDS)


def transform():
    block = mmap.mmap(-1, 64 << 10, mmap.MAP_PRIVATE)  # mmap
    block[0] = 1
    if LEAKY:
        kept.append(block)


if "LIBRARY" in os.environ:
    ctypes.CDLL(os.environ["LIBRARY"])
step = 0
while not select.select([sys.stdin], [], [], 0)[0]:
    print(f"step {step};", flush=True)
    fetch()
    transform()
    step += 1
