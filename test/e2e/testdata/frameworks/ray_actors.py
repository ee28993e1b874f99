"""A driver that calls the methods of four Ray actors in turn, each step."""

import asyncio
import io
import os
import tempfile

import harness
import planted
import ray
import torch
from planted import keep
from torch import nn

STEPS, WIDTH = 40, 128


def network():
    return nn.Sequential(nn.Linear(WIDTH, 256), nn.GELU(), nn.Linear(256, WIDTH))


class Actor:
    def facts(self):
        return os.getpid(), planted.totals()


@ray.remote
class Policy(Actor):
    """Makes several updates in each step."""

    def __init__(self):
        self.model = network()
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    @torch.no_grad()
    def act(self, prompts):
        outputs = self.model(torch.tensor(prompts))  # act
        keep("act", outputs)
        return outputs.numpy()

    def learn(self, samples, rewards):
        for inputs in torch.tensor(samples).chunk(3):
            loss = self.model(inputs).square().mean() * rewards
            loss.backward()  # learn
            keep("learn", self.model[0].weight.grad)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return loss.item()

    def save(self):
        weights = self.model[0].weight.detach().repeat(3, 1)  # save
        torch.save(weights, io.BytesIO())
        keep("save", weights)


@ray.remote
class Judge(Actor):
    """Has no optimizer, and one method that works."""

    def __init__(self):
        self.model = network()

    @torch.no_grad()
    def score(self, samples):
        scores = self.model(torch.tensor(samples))  # score
        keep("score", scores)
        return scores.mean().item()


@ray.remote
class Sampler(Actor):
    """Awaits between its allocations, while a task of its own runs."""

    def __init__(self):
        self.model = network().requires_grad_(False)
        self.load = torch.zeros(64)

    async def start(self):
        self.task = asyncio.create_task(self.heartbeat())

    async def heartbeat(self):
        while True:
            self.load = self.load * 0.9 + torch.rand(64)
            await asyncio.sleep(0.003)

    async def generate(self, rows):
        state = torch.randn(rows, WIDTH)
        for _ in range(3):
            await asyncio.sleep(0.002)
            state = self.model(state)
        await asyncio.sleep(0.002)
        keep("generate", state.repeat(2, 1))  # generate
        return state.numpy()

    async def refresh(self):
        noise = torch.randn(256, WIDTH)
        await asyncio.sleep(0.004)
        self.model[0].weight += 0.001 * noise
        keep("refresh", noise.abs())  # refresh


@ray.remote
class Critic(Actor):
    """Is async, and has an optimizer."""

    def __init__(self):
        self.model = network()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)

    async def estimate(self, samples):
        inputs = torch.tensor(samples)
        await asyncio.sleep(0.002)
        with torch.no_grad():
            values = self.model(inputs)  # estimate
        keep("estimate", values)
        return values.mean().item()

    async def fit(self, samples, reward):
        loss = (self.model(torch.tensor(samples)) - reward).square().mean()
        await asyncio.sleep(0.002)
        loss.backward()  # fit
        keep("fit", self.model[0].weight.grad)
        await asyncio.sleep(0.002)
        self.optimizer.step()
        self.optimizer.zero_grad()


def main(folder):
    ray.init(
        address="local",
        num_cpus=4,
        object_store_memory=100 << 20,
        include_dashboard=False,
        _temp_dir=folder,
    )
    policy, judge = Policy.remote(), Judge.remote()
    sampler, critic = Sampler.remote(), Critic.remote()
    actors = {"policy": policy, "judge": judge, "sampler": sampler, "critic": critic}
    ray.get([actor.__ray_ready__.remote() for actor in actors.values()])
    ray.get(sampler.start.remote())

    for step in harness.steps(STEPS):
        prompts = ray.get(sampler.generate.remote(96))
        samples = ray.get(policy.act.remote(prompts))
        reward = ray.get(judge.score.remote(samples))
        value = ray.get(critic.estimate.remote(samples))
        ray.get([policy.learn.remote(samples, reward - value), critic.fit.remote(samples, reward)])
        ray.get(sampler.refresh.remote())
        if step % 4 == 3:
            ray.get(policy.save.remote())

    pids, kept = {}, {}
    for kind, actor in actors.items():
        pids[kind], totals = ray.get(actor.facts.remote())
        kept |= totals
    ray.shutdown()
    harness.finish(STEPS, total_steps=STEPS, kept=kept, pids=pids)


with tempfile.TemporaryDirectory() as folder:
    main(folder)
