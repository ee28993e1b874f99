"""Every step publishes the weights in a new named segment, and nobody unlinks it.

Closing a segment only unmaps it. Its pages stay in /dev/shm, even after the job has
ended. The fix is to unlink each one once it has been read.

To clean up after a run: rm /dev/shm/fault_segments_*
"""

import os
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory

import torch
from scenario import MIB, Scenario
from torch import Tensor, nn

WIDTH = 64


def fit(model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor) -> None:
    loss = (model(inputs) - inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def publish_weights(model: nn.Module, name: str, size: int, *, fixed: bool) -> None:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    segment = SharedMemory(name, create=True, size=size)  # culprit
    assert segment.buf is not None
    segment.buf[:size] = weights.numpy().tobytes().ljust(size, b"\0")
    segment.close()
    if fixed:
        segment.unlink()
    else:
        # A common way to silence the tracker's warning, which also stops it from cleaning up.
        resource_tracker.unregister(f"/{name}", "shared_memory")


def main() -> None:
    scenario = Scenario(__doc__)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, WIDTH))
    optimizer = torch.optim.AdamW(model.parameters())
    size = scenario.about(4 * MIB)

    print("ready", flush=True)
    for step in scenario.paced(50, 10):
        fit(model, optimizer, torch.randn(64, WIDTH))
        name = f"fault_segments_{os.getpid()}_{step}"
        publish_weights(model, name, size, fixed=scenario.healthy)


if __name__ == "__main__":
    main()
