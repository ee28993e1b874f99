"""Every rank loads a checkpoint onto GPU 0, because that is where it was saved from.

The copies stay there, and rank 0 runs out of memory when the batch size ramps up. The
fix is map_location="cpu". After pytorch/examples#1078.
"""

import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scenario import Scenario

# Without torchrun, start the ranks here, and spare this process the slow import.
if "RANK" not in os.environ:
    with tempfile.TemporaryDirectory() as scratch:
        job = dict(os.environ, WORLD_SIZE="3", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
        job["CHECKPOINT_DIR"] = scratch
        ranks = [
            subprocess.Popen([sys.executable, *sys.argv], env=dict(job, RANK=n, LOCAL_RANK=n))
            for n in map(str, range(int(job["WORLD_SIZE"])))
        ]
        status = ranks[0].wait()
        for other in ranks[1:]:
            if status:
                other.terminate()
            other.wait()
        sys.exit(status or max(abs(rank.returncode) for rank in ranks))

import torch
from torch import Tensor, nn

LAYERS = 12


def wait_for_ranks(folder: Path, event: str) -> None:
    store = torch.distributed.FileStore(str(folder / event))
    store.set(os.environ["RANK"], "here")
    store.wait([str(rank) for rank in range(int(os.environ["WORLD_SIZE"]))])


def resume_from(path: Path, model: nn.Module, *, fixed: bool) -> dict[str, Tensor]:
    checkpoint = torch.load(path, map_location="cpu" if fixed else None)  # culprit
    model.load_state_dict(checkpoint)
    return checkpoint


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, rows: int, width: int) -> None:
    batch = torch.randn(rows, width, device="cuda")
    loss = model(batch).sum()  # fails
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    folder = Path(os.environ["CHECKPOINT_DIR"])
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    total = torch.cuda.get_device_properties(device).total_memory
    width = math.isqrt(scenario.about(int(0.16 * total), 0.015) // LAYERS // 4)
    full_rows = scenario.about(int(0.32 * total), 0.015) // LAYERS // (4 * width)
    model = nn.Sequential(*(nn.Linear(width, width, device="cuda") for _ in range(LAYERS)))
    optimizer = torch.optim.SGD(model.parameters())

    if device == 0:
        torch.save(model.state_dict(), folder / "model.pt")
    wait_for_ranks(folder, "saved")
    checkpoint = resume_from(folder / "model.pt", model, fixed=scenario.fixed)
    wait_for_ranks(folder, "resumed")

    if device == 0:
        print("ready", flush=True)
    for step in scenario.paced(30, 6):
        train_step(model, optimizer, 32 if step < 25 else full_rows, width)
    print(f"rank {device} had resumed from {len(checkpoint)} tensors")


if __name__ == "__main__":
    main()
