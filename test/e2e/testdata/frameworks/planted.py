"""The leaks of a job. With $LEAKS=0, the same tensors are made and none is kept."""

import os
import types

LEAKS = os.environ.get("LEAKS") != "0"
# Each leak has a list of its own, as leaks into one container are one finding.
kept = types.SimpleNamespace()


def keep(name, tensor):
    if LEAKS:
        vars(kept).setdefault(name, []).append(tensor)


def totals():
    """Returns the bytes that this process has kept under each name."""
    return {name: sum(t.untyped_storage().nbytes() for t in ts) for name, ts in vars(kept).items()}
