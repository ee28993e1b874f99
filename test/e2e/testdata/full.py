"""Leaks until the GPU is full. The argument says what it does about the error."""

import sys

import harness
import torch

REACTION = sys.argv[1]
SIZE = 40 << 20
kept = []


def load():
    return torch.ones(10, device="cuda")


def score():
    kept.append(torch.empty(SIZE, dtype=torch.uint8, device="cuda"))  # score


try:
    for _ in harness.steps(50):
        load()
        try:
            score()
        except torch.OutOfMemoryError:
            if REACTION == "leave":
                raise
            if REACTION == "stop":
                kept.clear()
                break
except torch.OutOfMemoryError:
    kept.clear()
harness.finish(50, bytes_per_step=SIZE)
