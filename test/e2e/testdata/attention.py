"""Trains a model with hand-written attention, until a line of input brings too long a batch.

usage: attention.py [summed]

With summed, the batch stays as it is, and the losses of many are summed. The job needs a GPU of
4,096 MiB. Its last line has PyTorch's own history of which line holds what as it fails.
"""

import collections
import select
import sys
import time

import harness
import torch
from torch import nn

WIDTH, HEADS, LAYERS = 256, 4, 24
FAULT = (256, 40) if sys.argv[1:] == ["summed"] else (768, 1)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, 3 * WIDTH, device="cuda")
        self.widen = nn.Linear(WIDTH, 4 * WIDTH, device="cuda")
        self.shrink = nn.Linear(4 * WIDTH, WIDTH, device="cuda")

    def forward(self, hidden):
        batch, length, _ = hidden.shape
        heads = self.project(hidden).view(batch, length, 3 * HEADS, -1).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=1)
        scores = query @ key.transpose(-1, -2)
        weights = scores.softmax(dim=-1)
        weights = nn.functional.dropout(weights, 0.1)
        hidden = hidden + (weights @ value).transpose(1, 2).reshape(hidden.shape)
        # The stand-in's kernels take no time, and a real layer's launches do.
        time.sleep(0.002)
        wide = self.widen(hidden)
        wide = nn.functional.gelu(wide)
        return hidden + self.shrink(wide)


def note_failure(*_):
    for segment in torch.cuda.memory_snapshot():
        for block in segment["blocks"]:
            own = [f["line"] for f in block["frames"] if f["filename"] == __file__]
            if block["state"] == "active_allocated" and own:
                lines[own[0]] += block["size"]


def learn(length, passes):
    for _ in range(4000):
        torch.empty(512, dtype=torch.uint8, device="cuda")
    total = 0
    for _ in range(passes):
        total = total + model(torch.empty(8, length, WIDTH, device="cuda")).sum()
    total.backward()
    optimizer.step()
    optimizer.zero_grad()


lines = collections.Counter()
torch.set_num_threads(1)
model = nn.Sequential(*[Layer() for _ in range(LAYERS)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
torch._C._cuda_attach_out_of_memory_observer(note_failure)
for step in harness.steps(1 << 30):  # steps
    is_long = bool(select.select([sys.stdin], [], [], 0)[0])
    if is_long:
        torch.cuda.memory._record_memory_history(stacks="python")
    try:
        learn(*(FAULT if is_long else (256, 1)))
    except torch.OutOfMemoryError:
        harness.finish(step, lines=lines)
        sys.exit(1)
