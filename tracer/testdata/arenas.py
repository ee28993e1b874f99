"""Fills CPython's arenas when told to, and says by how much they have grown."""

import os
import sys


def arena_bytes() -> int:
    """Reads CPython's own statistics, which it prints to standard error."""
    reader, writer = os.pipe()
    stderr = os.dup(2)
    os.dup2(writer, 2)
    sys._debugmallocstats()
    os.dup2(stderr, 2)
    text = os.read(reader, 1 << 16).decode()
    line = next(line for line in text.splitlines() if "bytes/arena" in line)
    return int(line.split("=")[1].replace(",", ""))


def grow(slots: list[bytes]) -> None:
    for i in range(len(slots)):
        slots[i] = bytes(400)


def main() -> None:
    slots = [b""] * 20_000
    print(os.getpid(), flush=True)
    for command in sys.stdin:
        if command == "line\n":
            print(grow.__code__.co_firstlineno + 2, flush=True)
        else:
            # Reading the statistics can take an arena itself, the first time.
            arena_bytes()
            before = arena_bytes()
            grow(slots)
            print(arena_bytes() - before, flush=True)


main()
