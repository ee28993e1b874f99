"""A small data pipeline that leaks a buffer in every transform.

It remembers the header of each output. That header is a memoryview, and a view
keeps the whole of its buffer alive.
"""

import argparse
import mmap
import random
import time
import zlib

MIB = 1 << 20
HEADER_BYTES = 16
STEP_SECONDS = 0.2
INVERT = bytes(reversed(range(256)))


def load(step: int) -> mmap.mmap:
    batch = mmap.mmap(-1, 2 * MIB, flags=mmap.MAP_PRIVATE)
    batch.write(random.Random(step).randbytes(len(batch)))
    return batch


def transform(batch: mmap.mmap, headers: list[memoryview | bytes], *, fixed: bool) -> mmap.mmap:
    output = mmap.mmap(-1, len(batch), flags=mmap.MAP_PRIVATE)  # leaks
    output.write(batch[:].translate(INVERT))
    header = memoryview(output)[:HEADER_BYTES]
    headers.append(bytes(header) if fixed else header)
    return output


def save(output: mmap.mmap) -> int:
    with mmap.mmap(-1, 4 * MIB, flags=mmap.MAP_PRIVATE) as staging:
        staging.write(output)
        return zlib.crc32(staging)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40, help="how many steps to run")
    parser.add_argument("--fixed", action="store_true", help="run without the leak")
    args = parser.parse_args()

    headers: list[memoryview | bytes] = []
    for step in range(args.steps):
        deadline = time.monotonic() + STEP_SECONDS
        batch = load(step)
        output = transform(batch, headers, fixed=args.fixed)
        save(output)
        time.sleep(max(deadline - time.monotonic(), 0))

    leaked = sum(
        memoryview(header.obj).nbytes for header in headers if isinstance(header, memoryview)
    )
    print(f"leaked {leaked // max(args.steps, 1)} bytes per step")


if __name__ == "__main__":
    main()
