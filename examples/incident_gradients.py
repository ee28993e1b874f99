"""A trainer leaves its gradients on the GPU that it shares with an inference engine.

It offloads its weights and optimizer state before each rollout, but not their
gradients, and the engine runs out of memory as it wakes for step 2. The fix is
zero_grad after training. After NVIDIA-NeMo/RL#1147.
"""

import multiprocessing
import time
from multiprocessing.connection import Connection

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 2048
WARM_UP_SECONDS = 4.5


def wake_up(budget: int) -> list[Tensor]:
    weights = torch.empty(budget // 4, dtype=torch.uint8, device="cuda")
    kv_cache = torch.empty(budget * 3 // 4, dtype=torch.uint8, device="cuda")  # fails
    return [weights, kv_cache]


def generate(buffers: list[Tensor], seconds: float) -> None:
    for buffer in buffers:
        buffer.zero_()
    time.sleep(seconds)


def doze(buffers: list[Tensor]) -> None:
    buffers.clear()
    torch.cuda.empty_cache()


def run_engine(trainer: Connection, budget: int) -> None:
    trainer.send("started")
    while seconds := trainer.recv():
        buffers = wake_up(budget)
        generate(buffers, seconds)
        doze(buffers)
        trainer.send("asleep")


def move_state(optimizer: torch.optim.Optimizer, device: str) -> None:
    for weight in optimizer.param_groups[0]["params"]:
        weight.data = weight.data.to(device)
    for state in optimizer.state.values():
        state["momentum_buffer"] = state["momentum_buffer"].to(device)


def offload(optimizer: torch.optim.Optimizer) -> None:
    move_state(optimizer, "cpu")
    torch.cuda.empty_cache()


def rollout(engine: Connection, seconds: float) -> None:
    engine.send(seconds)
    engine.recv()


def train_policy(
    policy: nn.Module, optimizer: torch.optim.Optimizer, rows: int, *, fixed: bool
) -> None:
    move_state(optimizer, "cuda")
    optimizer.zero_grad()
    loss = policy(torch.randn(rows, WIDTH, device="cuda")).mean()
    loss.backward()  # culprit
    optimizer.step()
    if fixed:
        optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    total = torch.cuda.get_device_properties(0).total_memory
    budget = scenario.about(int(0.755 * total), 0.007)
    engine, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=run_engine, args=(theirs, budget), daemon=True
    )
    process.start()
    theirs.close()

    layers = total // 4 // (4 * WIDTH * WIDTH)
    policy = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(layers)))
    optimizer = torch.optim.SGD(policy.parameters(), momentum=0.9)
    engine.recv()

    print("ready", flush=True)
    for step in scenario.paced(5, 3):
        offload(optimizer)
        rollout(engine, 0.2 if step or scenario.late else WARM_UP_SECONDS)
        train_policy(policy, optimizer, scenario.about(32), fixed=scenario.healthy)
    engine.send(None)
    process.join()


if __name__ == "__main__":
    main()
