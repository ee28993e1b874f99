"""Jobs that are hard to trace cheaply. Each prints a line for each step, until its input ends.

The line has the step's seconds, and those of a fixed computation within it. That meets no probe,
and so shows how fast the machine was.
"""

import json
import mmap
import select
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

Step = Callable[[], object]


def with_optimizer(work: Step) -> Step:
    weights = torch.nn.Parameter(torch.ones(4))
    weights.grad = torch.ones(4)
    optimizer = torch.optim.SGD([weights], lr=0)

    def step() -> None:
        work()
        optimizer.step()

    return step


def thread_pool() -> Step:
    pool = ThreadPoolExecutor(32)

    def request(_: int) -> int:
        time.sleep(0.005)
        return len([torch.empty(64) for _ in range(200)])

    return with_optimizer(lambda: sum(pool.map(request, range(64))))


class Augmented(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 48

    def __getitem__(self, index: int) -> torch.Tensor:
        sample = torch.ones(64)
        for _ in range(1000):
            sample = sample + index
        return sample


def loader() -> Step:
    """Takes an epoch in each step, with new workers."""
    update = with_optimizer(lambda: None)

    def epoch() -> None:
        for _ in torch.utils.data.DataLoader(Augmented(), batch_size=4, num_workers=2):
            update()

    return epoch


def mallocs() -> Step:
    """Leaks on the heap, beside very many calls of malloc."""
    kept: list[bytes] = []

    def tokenize() -> None:
        for _ in range(60_000):
            bytearray(600)

    def remember() -> None:
        kept.extend([bytes(1000) for _ in range(100)])

    def step() -> None:
        tokenize()
        remember()
        time.sleep(0.02)

    return step


def map_pages() -> None:
    for _ in range(3000):
        with mmap.mmap(-1, 1 << 16, flags=mmap.MAP_PRIVATE) as pages:
            pages[0] = 1


def from_depth(depth: int, work: Step) -> object:
    return from_depth(depth - 1, work) if depth else work()


def recursion() -> None:
    for _ in range(300):
        from_depth(900, int)


def make_tensors(device: str) -> None:
    """Works for about as long between two tensors as the small Llama does."""
    for _ in range(2000):
        torch.empty(64, device=device)
        sum(range(2500))


def no_loop() -> Step:
    """Its only loop is in C."""
    return lambda: make_tensors("cpu")


def waits() -> Step:
    """Queues kernels of a millisecond, which last half as long again as its own work."""
    ones = torch.ones(8, device="cuda")
    # A shared machine's speed varies by half, and the job must still wait while it is slow.
    times = sorted(seconds_for(lambda: make_tensors("cuda"), time.monotonic) for _ in range(100))
    own = times[90]

    def work() -> None:
        for _ in range(round(1500 * own)):
            ones.neg_()
        make_tensors("cuda")
        torch.cuda.synchronize()

    return with_optimizer(work)


JOBS: dict[str, Callable[[], Step]] = {
    "pool": thread_pool,
    "loader": loader,
    "mallocs": mallocs,
    "maps": lambda: map_pages,
    "deep": lambda: lambda: from_depth(900, map_pages),
    "recursion": lambda: recursion,
    "noloop": no_loop,
    "waits": waits,
}


def seconds_for(work: Step, clock: Callable[[], float]) -> float:
    start = clock()
    work()
    return clock() - start


def main() -> None:
    torch.set_num_threads(1)
    name = sys.argv[1]
    step = JOBS[name]()
    print(json.dumps({"description": name}), flush=True)

    def take_step() -> bool:
        start = time.monotonic()
        yardstick = seconds_for(lambda: sum(range(100_000)), time.thread_time)
        step()
        print(json.dumps({"seconds": time.monotonic() - start, "yardstick": yardstick}), flush=True)
        return bool(select.select([sys.stdin], [], [], 0)[0])

    if name == "noloop":
        any(iter(take_step, None))
    else:
        while not take_step():
            pass


if __name__ == "__main__":
    main()
