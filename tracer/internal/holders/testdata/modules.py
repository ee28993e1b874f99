"""Keeps the graph of a small language model, each of whose activations has a width of its own."""

import torch
from subject import tell, wait
from torch import nn

ROWS = 64


def saved(x, width):
    """Returns x through a sine, which saves a tensor of some width."""
    return x + x[:, :1].repeat(1, width).sin().sum()


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(16, 40, bias=False)
        self.down = nn.Linear(40, 16, bias=False)

    def forward(self, x):
        return self.down(saved(self.up(x), 101))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.mlp = MLP()

    def forward(self, x):
        return self.mlp(saved(self.norm(x), 102))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 16)
        self.layers = nn.ModuleList(Layer() for _ in range(2))
        self.last = nn.Linear(16, 16)
        self.head = nn.Linear(16, 50, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x)
        x = self.last(saved(x, 103))
        return saved(self.head(saved(x, 104)), 105)


model = Model()
loss = model(torch.zeros(ROWS, dtype=torch.long)).sum()
deep = torch.empty(2, 3, 4, 5, 6, 7, 8, dtype=torch.float16)
sliced = torch.empty(300, 200)[:100]
tell()
wait()
