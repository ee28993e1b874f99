"""Runs one workload of the benchmark, a turn at a time.

It answers each command on stdin with one line of JSON on stdout.
"""

import json
import platform
import sys
import time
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

    description = "4 layers, hidden size 256"
    batches = 3
    units = 1

    def __init__(self) -> None:
        from transformers import LlamaConfig, LlamaForCausalLM

        config = LlamaConfig(
            vocab_size=1000,
            hidden_size=256,
            intermediate_size=512,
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


def take_turn(workload: Workload) -> dict[str, float]:
    workload()  # a tracer's first sight of a stack is not its steady cost
    times = []
    for _ in range(workload.batches):
        # This clock counts the probes' time in the kernel, but not other processes'.
        start = time.thread_time_ns()
        workload()
        times.append(time.thread_time_ns() - start)
    return {
        # A busy neighbour on the core only ever adds time.
        "nanoseconds": min(times) / workload.units,
        "bytes": (1 + workload.batches) * workload.min_bytes,
    }


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    workload: Workload = Llama() if sys.argv[1] == "llama" else Tensors(sys.argv[1])
    take_turn(workload)
    versions = f"torch {torch.__version__}, Python {platform.python_version()}"
    print(json.dumps({"description": f"{workload.description}; {versions}"}), flush=True)

    for line in sys.stdin:
        reply = {}
        match line.strip():
            case "turn":
                reply = take_turn(workload)
            case "history on":
                torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
            case "history off":
                torch.cuda.memory._record_memory_history(enabled=None)
            case unknown:
                sys.exit(f"unknown command {unknown!r}")
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
