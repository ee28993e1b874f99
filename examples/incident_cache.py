"""A trainer's cache of free blocks starves the inference engine on the same GPU.

The reference pass makes huge logits, and each new record length needs new segments.
Reserved memory climbs while live memory stays flat, and the engine fails as it wakes
for step 2. The fix is empty_cache after that pass. After Trinity-RFT#548.
"""

import multiprocessing
import time
from multiprocessing.connection import Connection

import torch
from scenario import Scenario
from torch import Tensor, nn

VOCABULARY = 32000
# The logits of each micro-batch, as a share of the GPU.
LOGIT_SHARES = (0.04, 0.06, 0.05, 0.08, 0.03, 0.1)
WARM_UP_SECONDS = 4.5


def wake_up(budget: int) -> Tensor:
    return torch.empty(budget, dtype=torch.uint8, device="cuda")  # fails


def generate(kv_cache: Tensor, seconds: float) -> None:
    kv_cache.zero_()
    time.sleep(seconds)


def run_engine(trainer: Connection, budget: int) -> None:
    trainer.send("started")
    while seconds := trainer.recv():
        kv_cache = wake_up(budget)
        generate(kv_cache, seconds)
        del kv_cache
        torch.cuda.empty_cache()
        trainer.send("asleep")


def rollout(engine: Connection, seconds: float) -> None:
    engine.send(seconds)
    engine.recv()


@torch.no_grad()
def score_tokens(reference: nn.Linear, length: int) -> Tensor:
    states = torch.randn(length, reference.in_features, device="cuda")
    logits = reference(states)  # culprit
    log_probs = logits.log_softmax(dim=1)  # culprit
    return log_probs[:, 0].mean()


def reference_pass(reference: nn.Linear, lengths: list[int], *, fixed: bool) -> Tensor:
    baseline = torch.stack([score_tokens(reference, length) for length in lengths]).mean()
    if fixed:
        torch.cuda.empty_cache()
    return baseline


def train_policy(policy: nn.Linear, optimizer: torch.optim.Optimizer, baseline: Tensor) -> None:
    states = torch.randn(32, policy.in_features, device="cuda")
    loss = (policy(states).log_softmax(dim=1)[:, 0] - baseline).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    total = torch.cuda.get_device_properties(0).total_memory
    engine, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=run_engine, args=(theirs, scenario.about(int(0.55 * total), 0.05)), daemon=True
    )
    process.start()
    theirs.close()

    rows = total // (4 * VOCABULARY)
    width = scenario.about(int(0.015 * rows))
    policy = nn.Linear(width, VOCABULARY, device="cuda")
    reference = nn.Linear(width, VOCABULARY, device="cuda")
    optimizer = torch.optim.AdamW(policy.parameters())
    engine.recv()

    print("ready", flush=True)
    for step in scenario.paced(8, 4):
        rollout(engine, 0.2 if step or scenario.late else WARM_UP_SECONDS)
        lengths = [scenario.about(int(share * rows), 0.05) for share in LOGIT_SHARES]
        baseline = reference_pass(reference, lengths, fixed=scenario.healthy)
        train_policy(policy, optimizer, baseline)
    engine.send(None)
    process.join()


if __name__ == "__main__":
    main()
