"""Trains a model of which one half is compiled, and the other checkpointed."""

import harness
import planted
import torch
from planted import keep
from torch import nn
from torch.utils.checkpoint import checkpoint

STEPS = 60


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(128, 512), nn.Linear(512, 128)

    def forward(self, x):  # compiled
        return x + self.down(nn.functional.gelu(self.up(x)))


def watch_recomputation(module, inputs, output):
    if in_backward:
        keep("recompute", output.detach().clone())  # recompute


compiled, checkpointed = torch.compile(Block()), Block()
checkpointed.up.register_forward_hook(watch_recomputation)
optimizer = torch.optim.SGD([*compiled.parameters(), *checkpointed.parameters()], lr=1e-3)
for _ in harness.steps(STEPS):
    in_backward = False
    hidden = compiled(torch.rand(256, 128))
    keep("compiled", hidden.detach())
    loss = checkpoint(checkpointed, hidden, use_reentrant=False).square().mean()
    in_backward = True
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
harness.finish(STEPS, total_steps=STEPS, kept=planted.totals())
