"""A plain loop with DistributedDataParallel and gradient accumulation, for torchrun."""

import contextlib
import io
import math
import os

import harness
import planted
import torch
import torch.distributed as dist
from planted import keep
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

# On each rank an epoch is 17 batches: five groups of three, and one of two.
BATCH, BATCHES, ACCUMULATE, EPOCHS = 16, 17, 3, 8
FEATURES = 128


class Points(Dataset):
    def __init__(self, rows):
        self.inputs = torch.randn(rows, FEATURES)

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        keep("data", torch.rand(700))  # data
        return self.inputs[index]


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(FEATURES, 256)
        self.decode = nn.Linear(256, FEATURES)

    def forward(self, inputs):
        code = self.encode(inputs).relu()
        if self.training:
            keep("forward", code.detach().clone())  # forward
        return (self.decode(code) - inputs).square().mean()


def watch_gradient(gradient):
    keep("backward", gradient.clone())  # backward


def watch_weights(optimizer, args, kwargs):
    keep("optimizer", optimizer.param_groups[0]["params"][0].detach().repeat(2, 1))  # optimizer


@torch.no_grad()
def evaluate(model, held_out):
    model.eval()
    loss = model(held_out)
    model.train()
    dist.all_reduce(loss)
    keep("eval", held_out * loss)  # eval


def save(model):
    weights = model.module.encode.weight.detach().repeat(3, 1)  # checkpoint
    torch.save(weights, io.BytesIO())
    keep("checkpoint", weights)


def report(loss):
    keep("log", loss.detach().repeat(10000))  # log


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = DistributedDataParallel(Autoencoder())
    model.module.encode.weight.register_hook(watch_gradient)
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.register_step_post_hook(watch_weights)
    points = Points(BATCH * BATCHES * dist.get_world_size())
    sampler = DistributedSampler(points)
    loader = DataLoader(points, BATCH, sampler=sampler)
    held_out = torch.randn(160, FEATURES)
    pace = harness.steps(EPOCHS * math.ceil(BATCHES / ACCUMULATE))

    steps = 0
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for index, inputs in enumerate(loader):
            if rank == 0 and index % ACCUMULATE == 0:
                next(pace)
            last = (index + 1) % ACCUMULATE == 0 or index + 1 == len(loader)
            with contextlib.nullcontext() if last else model.no_sync():
                loss = model(inputs)
                loss.backward()
            if not last:
                continue
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
            if steps % 2 == 0:
                report(loss)
            if steps % 4 == 0:
                evaluate(model, held_out)
                if rank == 0:
                    save(model)

    pids = [None] * dist.get_world_size()
    dist.all_gather_object(pids, os.getpid())
    dist.destroy_process_group()
    if rank == 0:
        pids = {f"rank {rank}": pid for rank, pid in enumerate(pids)}
        harness.finish(steps, total_steps=steps, kept=planted.totals(), pids=pids)
    # Gloo's threads still run. If one drops a tensor while Python finalizes, PyTorch aborts.
    os._exit(0)


main()
