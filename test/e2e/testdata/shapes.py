"""Healthy training loops, each shaped as people write them. The argument picks one."""

import asyncio
import collections
import gc
import multiprocessing
import random
import sys
import time

import harness
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))
optimizer = torch.optim.Adam(model.parameters())


def update(batch):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def epochs():
    """A loader with workers, two micro-batches a step, and validation."""
    data = TensorDataset(torch.randn(640, 64))
    loader = DataLoader(data, batch_size=32, num_workers=2, multiprocessing_context="fork")
    for _ in range(4):
        for i, (batch,) in enumerate(loader):
            model(batch).square().mean().backward()
            if i % 2:
                optimizer.step()
                optimizer.zero_grad()
        validate(data)
    return 4 * 10


@torch.no_grad()
def validate(data):
    return torch.cat([model(batch) for (batch,) in DataLoader(data, batch_size=64)]).mean()


class Agent:
    """Samples of varying length, then several updates on them."""

    def sample(self):
        with torch.no_grad():
            return model(torch.randn(random.randint(8, 400), 64))

    def improve(self, samples):
        for part in samples.chunk(2):
            update(part)

    def iterate(self):
        samples = self.sample()
        self.latest = samples.clone()
        self.improve(samples)


def reinforcement():
    agent, done = Agent(), 0
    while done < 40:
        agent.iterate()
        done += 1
    return done


async def fetch():
    await asyncio.sleep(0.002)
    return torch.randn(32, 64)


async def act(batch):
    await asyncio.sleep(0.002)
    return model(batch).detach()


def coroutines():
    """No optimizer, and the thread leaves the loop at every await."""

    async def serve():
        for _ in range(30):
            batch = await fetch()
            await act(batch)

    asyncio.run(serve())
    return 30


def bounded():
    """A buffer that fills, a list that is cleared, and garbage that is collected."""
    replay, recent = collections.deque(maxlen=30), []
    gc.disable()
    for step in range(120):
        batch = torch.randn(32, 64)
        update(batch)
        replay.append(batch)
        recent.append(batch + 1)
        cycle = [batch * 2]
        cycle.append(cycle)
        if step % 25 == 0:
            recent.clear()
        if step % 16 == 0:
            gc.collect()
    return 120


def stages():
    """The loop's body is another loop, over the stages of a step."""
    for _ in range(30):
        for stage in (load, score, save):
            stage()
            time.sleep(0.002)
    return 30


def load():
    torch.ones(100)


def score():
    torch.ones(200)


def save():
    torch.ones(300)


def forked():
    """The loop runs in a child, whose stack begins inside a constructor of the parent's."""
    child = multiprocessing.get_context("fork").Process(target=reinforcement)
    torch.set_num_threads(1)
    child.start()
    child.join()
    return 40


random.seed(0)
harness.finish(globals()[sys.argv[1]]())
