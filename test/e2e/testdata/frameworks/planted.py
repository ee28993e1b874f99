"""The leaks of a job. With $LEAKS=0, the same tensors are made and none is kept."""

import collections
import os

LEAKS = os.environ.get("LEAKS") != "0"
kept = collections.defaultdict(list)


def keep(name, tensor):
    if LEAKS:
        kept[name].append(tensor)


def totals():
    """Returns the bytes that this process has kept under each name."""
    return {name: sum(t.untyped_storage().nbytes() for t in ts) for name, ts in kept.items()}
