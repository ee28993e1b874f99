"""Trains from one seed over and over, and prints a digest of each result, until its input ends.

Two threads train a model each, while a third feeds them.
"""

import hashlib
import queue
import sys
import threading

import torch
from torch import nn

STEPS = 20


def feed(queues):
    source = torch.Generator().manual_seed(1)
    for step in range(STEPS):
        for batches in queues:
            batches.put(torch.randn(16 + step % 5 * 200, 64, generator=source))


def train(model, batches):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        batch = batches.get()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def main():
    torch.set_num_threads(1)
    listener = threading.Thread(target=sys.stdin.read)
    listener.start()
    while listener.is_alive():
        torch.manual_seed(0)
        models = [
            nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 64)) for _ in range(2)
        ]
        queues = [queue.Queue(2) for _ in models]
        threads = [
            threading.Thread(target=train, args=pair) for pair in zip(models, queues, strict=True)
        ]
        for thread in threads:
            thread.start()
        feed(queues)
        for thread in threads:
            thread.join()
        weights = b"".join(p.detach().numpy().tobytes() for m in models for p in m.parameters())
        print(hashlib.sha256(weights).hexdigest(), flush=True)


main()
