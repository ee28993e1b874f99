"""Forward hooks stash layer inputs for a backward hook to consume.

Validation runs under no_grad with the model left in training mode, so the forward hooks keep
stashing and nothing pops the entries. The cure is to call eval() before validating.

https://github.com/meta-pytorch/opacus/issues/176
"""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)


def stash(layer, inputs, output):
    if layer.training:
        layer.activations.append(inputs[0].detach())


def per_sample_norms(layer, grad_input, grad_output):
    layer.norms = layer.activations.pop().norm(dim=1) * grad_output[0].norm(dim=1)


model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 10))
for layer in (model[0], model[2]):
    layer.activations = []
    layer.register_forward_hook(stash)
    layer.register_full_backward_hook(per_sample_norms)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(100):
    model.train()
    optimizer.zero_grad()
    inputs = torch.randn(32, 128, requires_grad=True)
    nn.functional.cross_entropy(model(inputs), torch.randint(10, (32,))).backward()
    optimizer.step()

    if FIXED:
        model.eval()
    with torch.no_grad():
        held_out = torch.randn(1024, 128)  # culprit
        confidence = model(held_out).softmax(1).amax(1).mean().item()  # culprit
    time.sleep(0.14)
print("confidence", confidence)
