"""Every save frees the gradient buffers and empties the cache, to make room for a writer.

Giving the memory back and taking it again is slow, and needless when the writer would
have fitted. The fix is to release only when it would not, which is so under --no-room.
After Megatron-LM's asynchronous checkpoints.
"""

import math
import multiprocessing
import os
import subprocess
import sys
import time
from multiprocessing.connection import Connection

from scenario import Scenario

# Without torchrun, start the ranks here, and spare this process the slow import.
if "RANK" not in os.environ:
    job = dict(os.environ, WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    ranks = [
        subprocess.Popen([sys.executable, *sys.argv], env=dict(job, RANK=n, LOCAL_RANK=n))
        for n in map(str, range(int(job["WORLD_SIZE"])))
    ]
    sys.exit(max(abs(rank.wait()) for rank in ranks))

import torch
from torch import Tensor, nn

LAYERS = 24
STAGING_SECONDS = 0.7


def stage_shard(size: int) -> None:
    staging = torch.empty(size, dtype=torch.uint8, device="cuda")
    staging.zero_()
    time.sleep(STAGING_SECONDS)


def run_writer(trainer: Connection, device: int, releases: bool) -> None:
    torch.cuda.set_device(device)
    trainer.send("started")
    while size := trainer.recv():
        stage_shard(size)
        if releases:
            torch.cuda.empty_cache()
        trainer.send("staged")


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Tensor) -> None:
    optimizer.zero_grad(set_to_none=False)
    model(batch).mean().backward()
    optimizer.step()


def save_shard(model: nn.Module, writer: Connection, size: int, *, fixed: bool) -> None:
    free, _ = torch.cuda.mem_get_info()
    if not fixed or free < size:
        model.zero_grad(set_to_none=True)
        torch.cuda.empty_cache()  # culprit
    writer.send(size)
    writer.recv()


def main() -> None:
    scenario = Scenario(__doc__, "no-room", device="cuda")
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    writer, theirs = multiprocessing.Pipe()
    no_room = "no-room" in scenario.switches
    process = multiprocessing.get_context("spawn").Process(
        target=run_writer, args=(theirs, device, no_room or not scenario.fixed), daemon=True
    )
    process.start()
    theirs.close()

    total = torch.cuda.get_device_properties(device).total_memory
    width = math.isqrt(scenario.about(int(0.07 * total), 0.03) // LAYERS // 4)
    # As in a pipeline, the first rank keeps the most activations.
    activations = scenario.about(int((0.24 if device else 0.28) * total), 0.03)
    shard = scenario.about(int((0.52 if no_room else 0.1) * total), 0.03)
    model = nn.Sequential(*(nn.Linear(width, width, device="cuda") for _ in range(LAYERS)))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    batch = torch.randn(activations // LAYERS // (4 * width), width, device="cuda")
    writer.recv()

    if device == 0:
        print("ready", flush=True)
    for step in scenario.paced(20, 3, period=5):
        train_step(model, optimizer, batch)
        if step % 5 == 2:
            save_shard(model, writer, shard, fixed=scenario.healthy)
    writer.send(None)
    process.join()


if __name__ == "__main__":
    main()
