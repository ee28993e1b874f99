"""A loop of three phases. The first argument says which of them leaks, if any."""

import sys

import harness
import torch
from torch import nn

DEVICE, LEAK = sys.argv[1:]
STEPS = 24
CUDA = DEVICE == "cuda"
kept = []


def keep(where, tensor):
    if where == LEAK:
        kept.append(tensor)


@torch.no_grad()
def collect(model, step):
    rows = 96 + step % 5 * 32
    inputs = torch.randn(rows, 256, device=DEVICE)
    noise = torch.rand(300, 1024, device=DEVICE)  # collect
    keep("collect", noise)
    return inputs, model(inputs) + noise[:rows, :256]


def learn(model, optimizer, inputs, targets):
    loss = (model(inputs) - targets).square().mean()
    loss.backward()  # learn
    keep("learn", model[0].weight.grad)
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def score(model, held_out):
    outputs = model(held_out)  # score
    keep("score", outputs[0])
    return outputs.sum().item()


def main():
    model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    held_out = torch.randn(640, 256, device=DEVICE)
    # A peak from before a late attach, which that cannot know of.
    torch.empty(256 << 20, dtype=torch.uint8, device=DEVICE)

    reset_peak = torch.cuda.reset_peak_memory_stats if CUDA else lambda: None
    for step in harness.steps(STEPS, reset_peak):
        inputs, targets = collect(model, step)
        learn(model, optimizer, inputs, targets)
        score(model, held_out)

    facts = {"bytes_per_step": sum(t.untyped_storage().nbytes() for t in kept) // STEPS}
    if CUDA:
        facts["live"] = torch.cuda.memory_allocated()
        facts["peak"] = torch.cuda.max_memory_allocated()
        facts["reserved"] = torch.cuda.memory_reserved()
    harness.finish(STEPS, **facts)


main()
