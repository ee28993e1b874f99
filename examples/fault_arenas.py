"""Reader threads free what they decode, yet the process climbs to its cgroup's limit.

glibc gives each thread an arena, and returns only the free memory at an arena's top.
One surviving record holds that in place, so every arena stays as large as its largest
batch. The fix is malloc_trim after each batch, or MALLOC_ARENA_MAX=1. After prime-rl#2527.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import torch
from limits import Cgroup
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 64
READERS = 6
STEPS = 54
libc = ctypes.CDLL(None)


def fit(model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor) -> None:
    loss = (model(inputs) - inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def decode_rollouts(count: int, size: int) -> tuple[Tensor, bytes]:
    """Returns a batch of features, and the last record as an example for the log."""
    records = [bytes([index % 256]) * size for index in range(count)]  # culprit
    features = torch.tensor([list(record[:WIDTH]) for record in records[:64]])
    return features / 255, records[-1]


def main() -> None:
    scenario = Scenario(__doc__)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, WIDTH))
    optimizer = torch.optim.AdamW(model.parameters())
    readers = [ThreadPoolExecutor(1) for _ in range(READERS)]
    size = scenario.about(48_000)
    examples = {}
    fit(model, optimizer, torch.randn(64, WIDTH))
    longest = Cgroup().room(0.935) // READERS // size

    print("ready", flush=True)
    for step in scenario.paced(STEPS, 10, period=READERS):
        # Rollouts lengthen as the policy learns, up to a cap.
        count = max(int(longest * min((step + 1) / (0.6 * STEPS), 1)), 1)
        reader = readers[step % READERS]
        inputs, examples[reader] = reader.submit(decode_rollouts, count, size).result()
        fit(model, optimizer, inputs)
        if scenario.healthy:
            libc.malloc_trim(0)


if __name__ == "__main__":
    main()
