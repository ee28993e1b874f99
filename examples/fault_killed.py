"""A job keeps every step's predictions until it is killed at its cgroup's limit.

The kernel kills it, or with --supervisor a parent that watches the cgroup does so
first, as Ray's memory monitor does. Neither leaves a traceback, and the dataset's file
cache, which is harmless, muddles the cgroup's figures. The fix is to keep a summary.
After ray#29103.

It needs a cgroup with a limit of at most 1.5 GiB. Without one it leaks a little and ends.
"""

import os
import subprocess
import sys
import tempfile
import time
from typing import IO, TYPE_CHECKING

from limits import Cgroup
from scenario import MIB, Scenario

if TYPE_CHECKING:
    from torch import Tensor, nn, optim

WIDTH = 64
STEPS = 60
THRESHOLD = 0.92


def read_shard(dataset: IO[bytes], index: int) -> bytearray:
    return bytearray(os.pread(dataset.fileno(), MIB, index * MIB)[: 64 * WIDTH])


def fit(model: "nn.Module", optimizer: "optim.Optimizer", inputs: "Tensor") -> None:
    loss = (model(inputs) - inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def predict(model: "nn.Module", inputs: "Tensor", samples: int, *, fixed: bool) -> "Tensor | float":
    outputs = model(inputs).detach()
    predictions = outputs.repeat(samples, 1)  # culprit
    return predictions.mean().item() if fixed else predictions


def run_job(scenario: Scenario, dataset: IO[bytes]) -> None:
    # Imported here so that the supervisor stays small.
    import torch
    from torch import nn

    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, WIDTH))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        dataset.write(scenario.random.randbytes(MIB))
    dataset.flush()
    os.fsync(dataset.fileno())
    inputs = torch.randn(64, WIDTH)
    fit(model, optimizer, inputs)
    # The limit comes a few steps before the end.
    samples = Cgroup().room() // scenario.about(STEPS - 6, 0.04) // inputs.nbytes
    history = []

    print("ready", flush=True)
    for step in scenario.paced(STEPS, 11):
        shard = read_shard(dataset, step % STEPS)
        inputs = torch.frombuffer(shard, dtype=torch.uint8).view(-1, WIDTH) / 255
        fit(model, optimizer, inputs)
        history.append(predict(model, inputs, samples, fixed=scenario.healthy))


def supervise() -> int:
    cgroup = Cgroup()
    limit = cgroup.limit()
    flags = [flag for flag in sys.argv[1:] if flag != "--supervisor"]
    with subprocess.Popen([sys.executable, __file__, *flags]) as job:
        while job.poll() is None:
            if limit and cgroup.used() > THRESHOLD * limit:
                print(f"over {THRESHOLD:.0%} of the limit: killing {job.pid}", file=sys.stderr)
                job.kill()
                break
            time.sleep(0.05)
    return 1 if job.returncode else 0


def main() -> None:
    scenario = Scenario(__doc__, "supervisor")
    if "supervisor" in scenario.switches:
        sys.exit(supervise())
    with tempfile.TemporaryFile() as dataset:
        run_job(scenario, dataset)


if __name__ == "__main__":
    main()
