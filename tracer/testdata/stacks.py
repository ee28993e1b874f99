"""Runs the scenario named on each line of input, and replies with the stack of
each allocation that it made, innermost frame first, as traceback sees it."""

import asyncio
import functools
import json
import mmap
import os
import sys
import threading
import traceback

SIZE = int(sys.argv[1])
# Enough calls for the interpreter to specialize them, which changes its frames.
WARM = 20

held = []
stacks = []


def note(frame):
    places = traceback.walk_stack(frame)
    stacks.append([f"{f.f_code.co_filename}:{n} {name(f.f_code)}" for f, n in places])


def name(code):
    return getattr(code, "co_qualname", code.co_name)


def allocate(*_):
    # One line, so that the traceback is that of the mapping.
    held.append((mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE, mmap.PROT_READ), note(sys._getframe())))


class Module:
    def __call__(self, inner=allocate):
        return self.forward(inner)

    def forward(self, inner):
        return inner()

    @property
    def weight(self):
        return allocate()

    def __getitem__(self, _):
        return allocate()


class Buffer:
    def __init__(self):
        allocate()


def plain():
    for _ in range(WARM):
        allocate()
        allocate(
            "a call over several lines",
        )
        [allocate() for _ in range(2)]
    try:
        raise KeyError
    except KeyError:
        allocate()


def through_c():
    module = Module()
    for _ in range(WARM):
        module(lambda: module(module))
        list(map(allocate, range(2)))
        sorted(range(2), key=lambda _: module() or 0)
        functools.partial(module, allocate)()
        _ = module.weight, module[0]


def constructor():
    for _ in range(WARM):
        Buffer()


def produce():
    for _ in range(WARM):
        yield allocate()
        yield Module()()


def delegate():
    yield from produce()


async def fetch():
    allocate()


async def serve():
    for _ in range(WARM):
        await fetch()


def generators():
    for _ in delegate():
        pass
    list(delegate())
    shared = produce()
    next(shared)
    (lambda: next(shared))()
    list(serve().__await__())


def second_thread():
    thread = threading.Thread(target=through_c)
    thread.start()
    thread.join()


def größe():
    allocate()


def 训练():
    größe()


def 𠮷():
    训练()


def non_ascii():
    𠮷()


def descend(depth, module=None):
    # Frames this wide fill a 16 KiB chunk of the data stack in about 80 calls.
    a = b = c = d = e = f = g = h = i = j = k = depth  # noqa: F841
    if depth % 20 == 0:
        allocate()
    if depth and module:
        module(lambda: descend(depth - 1, module))
    elif depth:
        descend(depth - 1)


def recursion():
    for _ in range(2):
        descend(240)
        descend(60, Module())


def too_deep():
    descend(400)
    descend(100, Module())


def left(inner):
    inner()


def right(inner):
    inner()


def same_addresses():
    """left and right have frames of one size, so all that they call lies alike."""
    module = Module()
    for _ in range(WARM):
        for outer in left, right:
            for inner in left, right:
                outer(functools.partial(module, functools.partial(inner, module)))


def consume(items):
    for _ in items:
        pass


def relay(items):
    for item in items:  # noqa: UP028
        yield item


def generator_in_between():
    """A generator's frame is on the heap, and moves no frame on the data stack."""
    for _ in range(WARM):
        for items in map(allocate, range(1)), relay(map(allocate, range(WARM))):
            consume(items)


async def task():
    for _ in range(WARM):
        await fetch()
        await asyncio.sleep(0)
        allocate()


async def tasks():
    await asyncio.gather(task(), task(), serve())


def event_loop():
    asyncio.run(tasks())


def reused_code():
    """Each function is freed before the next is made, and differs only in a line number."""
    addresses = []
    for blank_lines in list(range(5)) * 4:
        names = {"allocate": allocate}
        source = "def made():\n" + "\n" * blank_lines + " allocate()"
        exec(compile(source, "made.py", "exec"), names)
        addresses.append(id(names["made"].__code__))
        names["made"]()
        print("waiting", flush=True)
        sys.stdin.readline()
        names.clear()
    assert len(set(addresses)) < len(addresses) / 2, "no address was reused"


print(os.getpid(), flush=True)
for line in sys.stdin:
    globals()[line.strip()]()
    print(json.dumps(stacks), flush=True)
    stacks.clear()
