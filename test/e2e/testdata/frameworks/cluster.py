"""Trains with DistributedDataParallel until $STOP exists. The arguments are ranks that leak."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

predictions = []


def learn(model, optimizer):
    model(torch.randn(64, 128)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def validate(model):
    outputs = model(torch.randn(2048, 128))  # validate
    if str(dist.get_rank()) in sys.argv[1:]:
        predictions.append(outputs)
    time.sleep(0.1)


def agree_to_stop():
    votes = torch.tensor(int(os.path.exists(os.environ["STOP"])))
    dist.all_reduce(votes)
    return votes.item()


def main():
    dist.init_process_group("gloo")
    net = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 128))
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    while not agree_to_stop():
        learn(model, optimizer)
        validate(net)
    dist.destroy_process_group()
    # Gloo's threads outlive that. If one drops a tensor while Python finalizes, PyTorch aborts.
    os._exit(0)


main()
