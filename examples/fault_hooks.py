"""A saved-tensors hook stashes every activation, and nothing clears the stash.

Each forward pass leaks all that it saved for backward. The fix is to clear the stash
once backward has run. After trl#5700.
"""

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 256
HIDDEN = 2048
STEPS = 40


class Stash:
    def __init__(self) -> None:
        self.activations: list[Tensor] = []

    def put_away(self, tensor: Tensor) -> int:
        self.activations.append(tensor.detach())
        return len(self.activations) - 1

    def bring_back(self, ticket: int) -> Tensor:
        return self.activations[ticket]


class GatedBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(WIDTH, HIDDEN, device="cuda")
        self.up_proj = nn.Linear(WIDTH, HIDDEN, device="cuda")
        self.down_proj = nn.Linear(HIDDEN, WIDTH, device="cuda")

    def forward(self, states: Tensor) -> Tensor:
        gate = self.gate_proj(states).sigmoid()  # culprit
        value = self.up_proj(states)  # culprit
        hidden = gate * value  # culprit
        return self.down_proj(hidden)


def train_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, batch: Tensor, stash: Stash
) -> None:
    with torch.autograd.graph.saved_tensors_hooks(stash.put_away, stash.bring_back):
        loss = model(batch).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    total = torch.cuda.get_device_properties(0).total_memory
    tokens = scenario.about(int(0.55 * total)) // STEPS // (3 * 4 * HIDDEN)
    model = GatedBlock()
    optimizer = torch.optim.AdamW(model.parameters())
    batches = torch.randn(STEPS, tokens, WIDTH, device="cuda")
    stash = Stash()

    print("ready", flush=True)
    for step in scenario.paced(STEPS, 7.5):
        train_step(model, optimizer, batches[step], stash)
        if scenario.healthy:
            stash.activations.clear()


if __name__ == "__main__":
    main()
