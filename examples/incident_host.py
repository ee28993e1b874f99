"""One rank of a Ray job eats its host's memory, and later another aborts.

Rank 1 keeps every step's per-token metrics, and every validation's predictions: steady
growth, with a jump now and then. The fix is to keep their means.

Rank 0 shares its weights through a /torch_* file. When the user logs out, logind's
RemoveIPC deletes that file, and the worker aborts when it cannot unlink it. A second
run of this script, with --janitor and the same TMPDIR, plays logind. The fix is
RemoveIPC=no, or the file_descriptor strategy, which leaves no name to delete.

After a NeMo-RL job on 32 nodes. Ray listens on every interface, so run this in a network
namespace that has only loopback.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import ray
import torch
from scenario import MIB, Scenario
from torch import nn

WIDTH = 64
RANKS = 2
PERIOD = 15
SHM = Path("/dev/shm")
# The job lists its own segments here, and the janitor touches no others.
DOOMED = Path(tempfile.gettempdir(), "incident_host_logout")


class PolicyWorker:
    def __init__(self, scenario: Scenario) -> None:
        torch.set_num_threads(1)
        strategy = "file_descriptor" if scenario.fixed else "file_system"
        torch.multiprocessing.set_sharing_strategy(strategy)
        self.model = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, WIDTH))
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.keeps_details = os.environ["RANK"] == "1"
        self.scenario = scenario
        self.metrics: list[object] = []

    def fit(self, tokens: int, *, fixed: bool) -> None:
        self.scenario.keep_busy(0.04)
        inputs = torch.randn(tokens // WIDTH, WIDTH)
        losses = (self.model(inputs) - inputs).square()
        losses.mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.keeps_details and not fixed:
            self.metrics.append(losses.tolist())  # steady
        else:
            self.metrics.append(losses.mean().item())

    def validate(self, size: int, *, fixed: bool) -> None:
        outputs = self.model(torch.randn(64, WIDTH)).detach().numpy()
        predictions = outputs.repeat(size // outputs.nbytes, axis=0)  # periodic
        self.metrics.append(
            predictions if self.keeps_details and not fixed else np.mean(predictions)
        )

    def share_weights(self) -> None:
        weights = nn.utils.parameters_to_vector(self.model.parameters()).detach()
        # This drops the last segment, and so unlinks it.
        self.shared = weights.share_memory_()  # shared

    def segment_names(self) -> list[str]:
        paths = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
        return [Path(path).name for path in paths if path.startswith(f"{SHM}/torch_")]


def remove_ipc() -> None:
    while True:
        for note in DOOMED.glob("torch_*"):
            (SHM / note.name).unlink(missing_ok=True)
            note.unlink()
        time.sleep(0.05)


def log_out(names: list[str]) -> None:
    DOOMED.mkdir(mode=0o700, exist_ok=True)
    for name in names:
        (DOOMED / name).touch()


def drive(scenario: Scenario) -> None:
    workers = [
        ray.remote(num_cpus=0)(PolicyWorker)
        .options(runtime_env={"env_vars": {"RANK": str(rank), "WORLD_SIZE": str(RANKS)}})
        .remote(scenario)
        for rank in range(RANKS)
    ]
    ray.get([worker.__ray_ready__.remote() for worker in workers])
    tokens, size = scenario.about(48_000), scenario.about(20 * MIB)

    print("ready", flush=True)
    for step in scenario.paced(7 * PERIOD, 11, period=PERIOD):
        ray.get([worker.fit.remote(tokens, fixed=scenario.healthy) for worker in workers])
        if step % PERIOD == PERIOD - 1:
            ray.get([worker.validate.remote(size, fixed=scenario.healthy) for worker in workers])
        if step % PERIOD == PERIOD // 2:
            ray.get(workers[0].share_weights.remote())
        if step == 6 * PERIOD - 3:
            log_out(ray.get(workers[0].segment_names.remote()))


def main() -> None:
    scenario = Scenario(__doc__, "janitor")
    if "janitor" in scenario.switches:
        remove_ipc()
    ray.init(address="local", num_cpus=0, object_store_memory=80 * MIB, include_dashboard=False)
    try:
        drive(scenario)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main()
