"""Small tables that are made on first use pin the large segments in which they land.

The first validation leaves its segments in the cache, and training puts a table in each.
The second then fails with half of the GPU reserved but free, which empty_cache cannot
return. The fix is to make the tables first. After NVIDIA-NeMo/RL#2670.
"""

import time

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 512
LAYERS = 16
BATCH = 16


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projection = nn.Linear(WIDTH, WIDTH, device="cuda")
        self.positions: Tensor | None = None

    def position_table(self, length: int) -> Tensor:
        if self.positions is None or len(self.positions) < length:
            self.positions = torch.randn(length, WIDTH, device="cuda")  # culprit
        return self.positions[:length]

    def forward(self, hidden: Tensor) -> Tensor:
        return self.projection(hidden + self.position_table(hidden.shape[1]))


def validate(length: int) -> None:
    kv_cache = []
    for _ in range(LAYERS):
        kv_cache.append(torch.zeros(BATCH, length, WIDTH, device="cuda"))  # fails
        time.sleep(0.01)


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Tensor) -> None:
    model(batch).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    total = torch.cuda.get_device_properties(0).total_memory
    longest = scenario.about(int(0.55 * total), 0.03) // (LAYERS * BATCH * WIDTH * 4)
    length = int(0.92 * longest)
    blocks = [Block() for _ in range(LAYERS)]
    if scenario.fixed:
        for block in blocks:
            block.position_table(length)
    model = nn.Sequential(*blocks)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(BATCH, length, WIDTH, device="cuda")

    print("ready", flush=True)
    for step in scenario.paced(40, 8, period=36):
        if step % 36 == 0:
            validate(longest)
        # Short sequences need only tables that are too small for the large segments.
        train_step(model, optimizer, batch[:, :8] if scenario.leading_in else batch)


if __name__ == "__main__":
    main()
