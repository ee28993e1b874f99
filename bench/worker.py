"""Runs one workload of the benchmark, a turn at a time.

It answers each command on stdin with one line of JSON on stdout.
"""

import contextlib
import ctypes
import json
import os
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import torch
from torch import nn


class Workload(Protocol):
    description: str
    batches: int  # timed in each turn
    units: int  # tensors or steps in a batch
    min_bytes: int  # that a batch is sure to allocate

    def __call__(self) -> None: ...


class Nested(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, count: int) -> None:
        self.inner(count)


class Allocator(nn.Module):
    def __init__(self, device: str, size: int) -> None:
        super().__init__()
        self.device = torch.device(device)
        self.size = size

    def forward(self, count: int) -> None:
        allocate(count, self.size, self.device)


def allocate(count: int, size: int, device: torch.device) -> None:
    for _ in range(count):
        torch.empty(size, dtype=torch.uint8, device=device)


class Tensors:
    """Allocates under 40 frames: three for each of 13 modules, and allocate."""

    SIZE = 512
    description = "allocated and freed under 40 frames of nested modules"
    batches = 100
    units = 500
    min_bytes = units * SIZE

    def __init__(self, device: str) -> None:
        self.model: nn.Module = Allocator(device, self.SIZE)
        for _ in range(12):
            self.model = Nested(self.model)

    def __call__(self) -> None:
        self.model(self.units)


class Llama:
    """Takes steps of a short generation, forward, backward and AdamW."""

    units = 1

    def __init__(self, width: int) -> None:
        from transformers import LlamaConfig, LlamaForCausalLM

        self.batches = 6 if width < 1024 else 2
        self.description = f"4 layers, hidden size {width}"
        config = LlamaConfig(
            vocab_size=1000,
            hidden_size=width,
            intermediate_size=2 * width,
            num_hidden_layers=4,
            num_attention_heads=4,
            pad_token_id=0,
            eos_token_id=None,  # so that every step generates as much
        )
        self.model = LlamaForCausalLM(config)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.prompt = torch.randint(1, config.vocab_size, (4, 32))
        self.min_bytes = sum(p.nbytes for p in self.model.parameters())  # the gradients

    def __call__(self) -> None:
        tokens = self.model.generate(self.prompt, max_new_tokens=8, do_sample=False)
        self.model(tokens, labels=tokens).loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


class SystemCalls:
    description = "getppid in a loop"
    batches = 50
    units = 5000
    min_bytes = 0

    def __call__(self) -> None:
        for _ in range(self.units):
            os.getppid()


class Threads:
    """Allocates with the GIL released, so that threads really do so at once."""

    batches = 60
    units = 500
    min_bytes = units * 4

    def __init__(self, count: int) -> None:
        self.description = f"made in C++, by {count} of two threads at once"
        self.count = count
        self.pool = ThreadPoolExecutor(count)
        self.pieces = [torch.ones(1)] * self.units

    def __call__(self) -> None:
        torch._foreach_neg(self.pieces)


def time_batches(workload: Workload, batches: int) -> list[int]:
    times = []
    for _ in range(batches):
        # This clock counts the probes' time in the kernel, but not other processes'.
        start = time.thread_time_ns()
        workload()
        times.append(time.thread_time_ns() - start)
    return times


def take_turn(workload: Workload) -> dict[str, float]:
    workload()  # a tracer's first sight of a stack is not its steady cost
    if isinstance(workload, Threads):
        runs = [
            workload.pool.submit(time_batches, workload, workload.batches)
            for _ in range(workload.count)
        ]
        # The fastest batch would be one in which the other thread did not run.
        nanoseconds = statistics.median(t for run in runs for t in run.result())
    else:
        # A busy neighbour on the core only ever adds time.
        nanoseconds = min(time_batches(workload, workload.batches))
    return {
        "nanoseconds": nanoseconds / workload.units,
        "bytes": (1 + workload.batches) * workload.min_bytes,
    }


@contextlib.contextmanager
def history(*, everything: bool) -> Iterator[None]:
    torch.cuda.memory._record_memory_history(
        stacks="all" if everything else "python", max_entries=100_000
    )
    yield
    torch.cuda.memory._record_memory_history(enabled=None)


@contextlib.contextmanager
def memray(*, native: bool) -> Iterator[None]:
    from memray import Tracker

    with tempfile.TemporaryDirectory() as folder, Tracker(f"{folder}/trace", native_traces=native):
        yield


@contextlib.contextmanager
def heaptrack() -> Iterator[None]:
    """Does what heaptrack --pid has gdb do."""
    library = ctypes.CDLL(os.environ["HEAPTRACK_INJECT"])
    with tempfile.TemporaryDirectory() as folder:
        library.heaptrack_inject(f"{folder}/trace".encode())
        yield
        library.heaptrack_stop()
        if os.path.getsize(f"{folder}/trace") < 1 << 16:
            sys.exit("heaptrack has recorded next to nothing")


# The tracers that work from inside the process.
INSIDERS: dict[str, Callable[[], contextlib.AbstractContextManager[None]]] = {
    "": contextlib.nullcontext,
    "history-python": lambda: history(everything=False),
    "history-default": lambda: history(everything=True),
    "memray-python": lambda: memray(native=False),
    "memray-native": lambda: memray(native=True),
    "heaptrack": heaptrack,
}

WORKLOADS: dict[str, Callable[[], Workload]] = {
    "cuda": lambda: Tensors("cuda"),
    "cpu": lambda: Tensors("cpu"),
    "llama": lambda: Llama(256),
    "wide": lambda: Llama(1024),
    "thread": lambda: Threads(1),
    "threads": lambda: Threads(2),
    "syscall": SystemCalls,
}


def against_views(workload: Workload) -> float:
    """A view takes no probe, so it shows how fast the machine is at that moment."""
    base, ratios = torch.empty(1), []
    for _ in range(300):
        start = time.thread_time_ns()
        for _ in range(workload.units):
            base.view(1)
        views = time.thread_time_ns() - start
        ratios.append(time_batches(workload, 1)[0] / views)
    return statistics.median(ratios)


def keep_blocks(count: int) -> object:
    return [torch.empty(16, dtype=torch.uint8) for _ in range(count)]


def make_stacks(count: int) -> object:
    lines = 1000
    code = compile("torch.empty(16)\n" * lines, "lines", "exec")
    caller = compile("exec(code); time.sleep(0.05)\n" * (count // lines), "caller", "exec")
    exec(caller, {"code": code, "torch": torch, "time": time})
    return code, caller


def take_steps(count: int) -> object:
    model = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(count):
        model(torch.ones(8)).sum().backward()
        optimizer.step()
        time.sleep(0.001)
    return model


def start_processes(count: int) -> object:
    """They have PyTorch and its probes, and end when this process does."""
    reader, writer = os.pipe()
    for _ in range(count - 1):
        if os.fork() == 0:
            os.close(writer)
            allocate(100, 512, torch.device("cpu"))
            os.read(reader, 1)
            os._exit(0)
    return writer


# Each grows the job in one way, and returns what must be kept.
SCALES: dict[str, Callable[[int], object]] = {
    "blocks": keep_blocks,
    "stacks": make_stacks,
    "steps": take_steps,
    "processes": start_processes,
}


def fail(count: int, period: float) -> float:
    """Returns the thread's time for each of some failed allocations, which come a period apart."""
    spent, start = 0, time.monotonic()
    for i in range(count):
        before = time.thread_time_ns()
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(1 << 42, dtype=torch.uint8, device="cuda")
        spent += time.thread_time_ns() - before
        time.sleep(max(0.0, start + (i + 1) * period - time.monotonic()))
    return spent / count


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    workload = WORKLOADS[sys.argv[1]]()
    take_turn(workload)
    versions = f"torch {torch.__version__}, Python {platform.python_version()}"
    print(json.dumps({"description": f"{workload.description}; {versions}"}), flush=True)

    kept, insider = [], contextlib.ExitStack()
    for line in sys.stdin:
        command, _, argument = line.strip().partition(" ")
        if command == "step":
            reply = {
                "nanoseconds": float(time_batches(workload, 1)[0]),
                "bytes": workload.min_bytes,
            }
        elif command == "enter":
            insider.enter_context(INSIDERS[argument]())
            reply = {}
        elif command == "leave":
            insider.close()
            reply = {}
        elif command == "grow":
            scale, size = argument.split()
            kept.append(SCALES[scale](int(size)))
            reply = {"views": against_views(workload)}
        elif command == "hold":
            kept.append(
                [torch.empty(512, dtype=torch.uint8, device="cuda") for _ in range(int(argument))]
            )
            reply = {}
        elif command == "fail":
            count, period = argument.split()
            reply = {"nanoseconds": fail(int(count), float(period))}
        else:
            reply = take_turn(workload)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
