"""Ways to grow that no line's own blocks show, and ways that are no fault.

The first argument names one.
"""

import collections
import ctypes
import functools
import mmap
import random
import sys
import threading
import time

FIXED = "--fixed" in sys.argv
MIB = 1 << 20
STEPS = 300


def rest():
    time.sleep(0.025)


def backlog():
    waiting = collections.deque()
    for step in range(STEPS):
        for _ in range(6):
            waiting.append(b"x" * (60_000 + step % 2))  # backlog
        for _ in range(6 if FIXED else 4):
            waiting.popleft()
        rest()


def lines():
    table = []

    def parse():
        table.append([b"a" * (2000 + n % 2) for n in range(12)])  # lines
        table.append([b"b" * (2000 + n % 2) for n in range(12)])  # lines
        table.append([b"c" * (2000 + n % 2) for n in range(12)])  # lines
        table.append([b"d" * (2000 + n % 2) for n in range(12)])  # lines
        table.append([b"e" * (2000 + n % 2) for n in range(12)])  # lines

    def index():
        table.append([b"f" * (2000 + n % 2) for n in range(12)])  # lines
        table.append([b"g" * (2000 + n % 2) for n in range(12)])  # lines
        table.append([b"h" * (2000 + n % 2) for n in range(12)])  # lines
        table.append([b"i" * (2000 + n % 2) for n in range(12)])  # lines
        table.append([b"j" * (2000 + n % 2) for n in range(12)])  # lines

    for _ in range(STEPS):
        parse()
        index()
        if FIXED:
            table.clear()
        rest()


def pool():
    """Hands out the pages of one mapping, beside a line that gives back far more."""
    arena, scratch = (mmap.mmap(-1, size * MIB, flags=mmap.MAP_PRIVATE) for size in (1024, 8))
    base, spare = (ctypes.addressof(ctypes.c_char.from_buffer(pages)) for pages in (arena, scratch))

    def decode():
        ctypes.memset(spare, 1, 8 * MIB)
        scratch.madvise(mmap.MADV_DONTNEED)

    def store(step):
        ctypes.memset(base + (0 if FIXED else step * MIB), 1, MIB)  # pool

    for step in range(STEPS):
        decode()
        store(step)
        rest()


def read_in():
    """Has the kernel write the pages of one mapping, so that the job itself touches none."""
    arena = memoryview(mmap.mmap(-1, 1024 * MIB, flags=mmap.MAP_PRIVATE))
    with open("/dev/urandom", "rb", buffering=0) as source:
        for step in range(STEPS):
            start = 0 if FIXED else step * MIB
            source.readinto(arena[start : start + MIB])  # read_in
            rest()


def filling():
    libc = ctypes.CDLL(None)
    libc.calloc.restype = ctypes.c_void_p
    block = libc.calloc(1, 600 * MIB)

    def store(step):
        ctypes.memset(block + step * MIB, 1, MIB)  # filling

    for step in range(STEPS):
        store(step)
        rest()


def read():
    rest()
    return b"x" * MIB


def data_set():
    shards = []
    for _ in range(STEPS):
        shards.append(read())
        len(shards)
    for _ in range(40):
        sum(map(len, shards))
        rest()


def joined():
    parts = []
    for _ in range(STEPS // 3):
        parts.append(read())
        len(parts)
    return len(b"".join(parts))


def embed(results):
    for _ in range(STEPS // 3):
        results.append(bytearray(2 * MIB))  # embed
        time.sleep(0.07)
    return results


def returned():
    results = embed([])
    print(len(results), flush=True)


def dropped():
    """What the caller does not keep is no result."""
    embed(collections.deque(maxlen=1 if FIXED else None))
    print("done", flush=True)


HISTORY = []


def passed_in():
    """What outlives the loop's function because it is a global is no result."""
    embed(collections.deque(maxlen=1) if FIXED else HISTORY)
    print("done", flush=True)


def full_cache():
    """glibc maps the first entries, and puts the ones that replace them in the heap."""

    @functools.lru_cache(maxsize=200)
    def tile(key):
        return b"x" * (MIB // 2 + key)

    keys = random.Random(1)
    for _ in range(STEPS + 150):
        for _ in range(4):
            tile(keys.randrange(220))
        rest()


def just_full():
    replay = []
    for step in range(STEPS):
        replay += [b"x" * (50_000 + step % 2) for _ in range(10)]
        del replay[: -8 * STEPS]
        rest()


def capped():
    replay = collections.deque(maxlen=20 * STEPS)
    for step in range(STEPS):
        replay.extend(b"x" * (50_000 + step % 2) for _ in range(10))  # capped
        rest()


def one_line():
    """A short loop in the body shows two turns for each of the job's."""
    kept = collections.deque(maxlen=1 if FIXED else None)

    def step():
        for _ in range(2):
            kept.append(bytearray(MIB // 4))  # one_line
        rest()

    for _ in range(STEPS): step()  # fmt: skip # noqa: E701


def later_loop():
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    answers = collections.deque(maxlen=1 if FIXED else None)

    def serve():
        answers.append(torch.ones(MIB // 4))  # later_loop

    for _ in range(40):
        model(torch.ones(8, 64)).sum().backward()
        optimizer.step()
        rest()
    for _ in range(STEPS // 2):
        serve()
        rest()


def earlier_loop():
    """A training loop leaks until its function returns, and a longer loop follows."""
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def warm_up():
        samples = collections.deque(maxlen=1 if FIXED else None)
        for _ in range(60):
            samples.append(torch.ones(MIB // 4))  # earlier_loop
            model(torch.ones(8, 64)).sum().backward()
            optimizer.step()
            rest()

    warm_up()
    for _ in range(STEPS // 2):
        model(torch.ones(8, 64)).sum().backward()
        optimizer.step()
        rest()


def logged():
    """Only the line in the log shows where a step ends."""
    kept = collections.deque(maxlen=1 if FIXED else None)

    def count():
        deadline = time.perf_counter() + 0.05
        while time.perf_counter() < deadline:
            pass
        kept.extend(b"x" * (4000 + n % 2) for n in range(100))  # logged

    for step in range(STEPS // 2):
        count()
        print(step, flush=True)


def threads():
    """Each step abandons a thread, whose loop is longer than the job's."""
    done = threading.Event()

    def watch():
        reading = b"x" * MIB  # threads
        while not done.wait(0.05) and not FIXED:
            len(reading)

    for _ in range(STEPS // 3):
        threading.Thread(target=watch, daemon=True).start()  # threads
        time.sleep(0.06)


globals()[sys.argv[1]]()
