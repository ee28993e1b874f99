"""A training library turns Python's collector off, and cycles then hold tensors for good.

The trainer and the reference model, an async actor in a process of its own, both
grow with every step. The fix is to collect once a step. After torchforge#209.
"""

import asyncio
import gc
import multiprocessing
from multiprocessing.connection import Connection

import torch
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 256
VOCABULARY = 8192
STEPS = 40


def build_model() -> nn.Module:
    # As libraries do, so that no rank keeps the others waiting while it collects.
    gc.disable()
    return nn.Linear(WIDTH, VOCABULARY, device="cuda")


class Scores:
    """Logits and their metrics. Each bound method in the table refers back to its owner."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits.detach()
        self.metrics = {"highest": self.highest_logit}

    def highest_logit(self) -> float:
        return self.logits[0].max().item()

    def summarize(self) -> dict[str, float]:
        return {name: metric() for name, metric in self.metrics.items()}


async def score_reference(reference: nn.Module, tokens: int) -> dict[str, float]:
    await asyncio.sleep(0.02)
    with torch.no_grad():
        states = torch.randn(tokens, WIDTH, device="cuda")
        logits = reference(states)  # culprit in the actor
    return Scores(logits).summarize()


async def serve_requests(trainer: Connection, scenario: Scenario) -> None:
    reference = build_model()
    trainer.send("started")
    while request := await asyncio.to_thread(trainer.recv):
        tokens, fixed = request
        trainer.send(await asyncio.create_task(score_reference(reference, tokens)))
        if fixed:
            gc.collect(1)
        scenario.keep_busy(0.08)


def run_actor(trainer: Connection, scenario: Scenario) -> None:
    asyncio.run(serve_requests(trainer, scenario))


def ask_reference(actor: Connection, tokens: int, *, fixed: bool) -> dict[str, float]:
    actor.send((tokens, fixed))
    return actor.recv()


def train_policy(
    policy: nn.Module, optimizer: torch.optim.Optimizer, tokens: int
) -> dict[str, float]:
    states = torch.randn(tokens, WIDTH, device="cuda")
    logits = policy(states)  # culprit in the trainer
    logits.logsumexp(dim=1).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return Scores(logits).summarize()


def main() -> None:
    scenario = Scenario(__doc__, device="cuda")
    actor, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=run_actor, args=(theirs, scenario), daemon=True
    )
    process.start()
    theirs.close()

    total = torch.cuda.get_device_properties(0).total_memory
    tokens = scenario.about(int(0.3 * total)) // STEPS // (4 * VOCABULARY)
    policy = build_model()
    optimizer = torch.optim.AdamW(policy.parameters())
    actor.recv()

    print("ready", flush=True)
    for _ in scenario.paced(STEPS, 7.5):
        ask_reference(actor, tokens, fixed=scenario.healthy)
        train_policy(policy, optimizer, tokens)
        if scenario.healthy:
            gc.collect(1)
    actor.send(None)
    process.join()


if __name__ == "__main__":
    main()
