"""A small reinforcement-learning loop that leaks a tensor in every evaluation.

It logs one element of a large tensor. That element is a view, and a view keeps
the whole of its tensor alive.
"""

import argparse
import time

import torch
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FEATURES = 64
ACTIONS = 512
STEP_SECONDS = 0.2


@torch.no_grad()
def rollout(policy: nn.Module) -> tuple[Tensor, Tensor]:
    states = torch.randn(256, FEATURES, device=DEVICE)
    actions = policy(states).argmax(dim=1, keepdim=True)
    return states, actions


def train(
    policy: nn.Module, optimizer: torch.optim.Optimizer, batch: tuple[Tensor, Tensor]
) -> None:
    states, actions = batch
    rewards = states.mean(dim=1, keepdim=True)
    log_probs = policy(states).log_softmax(dim=1).gather(1, actions)
    loss = -(log_probs * rewards).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def evaluate(policy: nn.Module, states: Tensor, log: list[Tensor | float], *, fixed: bool) -> None:
    logits = policy(states)
    probs = logits.softmax(dim=1)  # leaks
    sample = probs[0, 0]
    log.append(sample.item() if fixed else sample)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40, help="how many steps to run")
    parser.add_argument("--fixed", action="store_true", help="run without the leak")
    args = parser.parse_args()

    policy = nn.Sequential(nn.Linear(FEATURES, 128), nn.ReLU(), nn.Linear(128, ACTIONS)).to(DEVICE)
    optimizer = torch.optim.AdamW(policy.parameters())
    held_out = torch.randn(2048, FEATURES, device=DEVICE)
    log: list[Tensor | float] = []

    for _ in range(args.steps):
        deadline = time.monotonic() + STEP_SECONDS
        batch = rollout(policy)
        train(policy, optimizer, batch)
        evaluate(policy, held_out, log, fixed=args.fixed)
        time.sleep(max(deadline - time.monotonic(), 0))

    leaked = sum(entry.untyped_storage().nbytes() for entry in log if isinstance(entry, Tensor))
    print(f"leaked {leaked // max(args.steps, 1)} bytes per step")


if __name__ == "__main__":
    main()
