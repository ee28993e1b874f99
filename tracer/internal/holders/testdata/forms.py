"""Holds blocks in every way that plain Python can. Each argument adds a thread that churns."""

import asyncio
import collections
import ctypes
import functools
import gc
import logging
import sys
import threading
import types
import weakref

from subject import block, tell, wait

gc.disable()
N = 5
LIBRARY = """
def join(argument):
    waiting.release()
    never.wait()

def evaluate():
    results = {"all": block("library's local")}
    join(results["all"])
"""


def some(form):
    return [block(form) for _ in range(N)]


class Logger:
    shared = some("class")

    def __init__(self):
        self.rows = [{"logprobs": block("attribute"), "step": i} for i in range(N)]

    def log(self):
        pass


class Trainer:
    def __init__(self):
        self.logger = Logger()


class Slotted:
    __slots__ = ("items", "unset")


class Derived(Slotted):
    pass


class Pair(tuple):
    pass


class Batch:
    def __init__(self, form):
        self.data = block(form)
        self.meta = {"batch": self}


class Link:
    def __init__(self, previous):
        self.previous = previous
        self.data = block("chain")


class Actor:
    def __init__(self, form):
        self.kept = some(form)

    def serve(self):
        waiting.release()
        threading.Event().wait()


class Understudy(Actor):
    pass


def make_recorder():
    seen = some("closure")
    return lambda: seen


def with_default(history=some("default")):  # noqa: B008
    pass


def generate():
    buffer = some("generator")
    yield buffer is None


async def poll():
    replies = some("coroutine")
    waiting.release()
    await asyncio.sleep(3600)
    return replies


@functools.lru_cache(maxsize=100)
def cached(key):
    return block("lru_cache")


def fail():
    culprit = block("traceback")
    raise ValueError(len(culprit))


def overflow():
    partial = block("handled")
    raise MemoryError(len(partial))


def clean_up():
    try:
        overflow()
    finally:
        waiting.release()
        threading.Event().wait()


def recursive():
    data = block("closure cycle")

    def again():
        return again, data


def churn(depth):
    scratch = {str(i): [bytes(4096), {"n": i}, Slotted()] for i in range(20)}
    return depth and churn(depth - 1) or scratch


def churn_forever():
    while True:
        churn(40)
        # These are replaced all the time, and what they lead to stays.
        volatile.rows = list(volatile.rows)
        volatile.box = types.SimpleNamespace(data=volatile.box.data)


waiting = threading.Semaphore(0)
plain = some("global")
trainer = Trainer()
materialized = Trainer.__new__(Trainer)
vars(materialized)["extra"] = block("materialized")
slotted = Derived()
slotted.items = collections.deque(some("slot") + [None] * 200)
slotted.other = block("beside slots")
pair = Pair((1, 2, 3))
pair.data = block("variable size")
records = [(i, block("tuple")) for i in range(N)]
unique = {(i, block("set")) for i in range(N)}
keyed = {(block("key"), i): None for i in range(N)}
secrets = {"hf_4x9Qz81LmA7": block("data key"), "a/b\x1b": block("data key"), 7: block("data key")}
many = {f"k{i}": block("large dict") for i in range(40)}
shuffled = [None] * 5000 + some("long list")
ordered = collections.OrderedDict(first=block("ordered"))
grouped = collections.defaultdict(list, loss=some("defaultdict"))
record = make_recorder()
generator = generate()
next(generator)
callback = Actor("method").serve
bound = functools.partial(print, block("partial"))
local = threading.local()
local.data = block("thread local")
head = None
for _ in range(20):
    head = Link(head)
for i in range(N):
    cached(i)
    Batch("cycle")
    recursive()
try:
    fail()
except ValueError as error:
    errors = [error]

# A bounded deque has the same, and a shorter path.
recent = collections.deque(trainer.logger.rows, maxlen=N)
logging.leaked = some("library")
logging.actors = [Actor("class under a library"), Understudy("its neighbour")]
accounts = types.SimpleNamespace(hf_QzLmAbCdEfGhIjKlMnOpQrStUvWxYzAbCd=block("data attribute"))
volatile = types.SimpleNamespace(
    rows=some("replaced list"), box=types.SimpleNamespace(data=block("replaced owner"))
)

# These are cycles too, and no garbage.
living = Batch("live cycle")
ctypes.pythonapi.Py_IncRef(ctypes.py_object(Batch("native cycle")))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(some("native list")))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(block("native")))
weak = weakref.ref(Batch("weakly"))

threading.Thread(target=Actor("self").serve, daemon=True).start()
threading.Thread(target=asyncio.run, args=(poll(),), daemon=True).start()
threading.Thread(target=clean_up, daemon=True).start()
library = {"block": block, "waiting": waiting, "never": threading.Event()}
exec(compile(LIBRARY, "/site-packages/library.py", "exec"), library)
threading.Thread(target=library.pop("evaluate"), daemon=True).start()
waiting.acquire()
waiting.acquire()
waiting.acquire()
waiting.acquire()
for _ in sys.argv[1:]:
    threading.Thread(target=churn_forever, daemon=True).start()


def inner(alias):
    tell()
    wait()


def main():
    history = {"loss": some("local")}
    inner(history["loss"])


main()
