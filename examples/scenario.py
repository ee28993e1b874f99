"""What the incidents, faults and healthy jobs share: their flags, their sizes and their pace.

With --late or --after, a job's loop has a lead-in: healthy steps before its fault begins.
"""

import argparse
import random
import time
from collections.abc import Iterator
from pathlib import Path

MIB = 1 << 20
# Twice as many as a small Llama makes, which is more than the default budget can watch.
TENSORS_A_SECOND = 45_000


class Scenario:
    """The command line of an example. A seed other than 0 varies its sizes and its timing."""

    def __init__(self, description: str | None, *switches: str, device: str = "cpu") -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--fixed", action="store_true", help="run without the fault")
        parser.add_argument("--seed", type=int, default=0, help="vary sizes and timing")
        parser.add_argument(
            "--late",
            type=float,
            default=0,
            metavar="SECONDS",
            help="first run healthy steps for so long, and keep every step busy with small tensors",
        )
        parser.add_argument(
            "--after",
            type=Path,
            metavar="FILE",
            help="first run healthy steps until the file exists; --late counts from then",
        )
        for switch in switches:
            parser.add_argument(f"--{switch}", action="store_true")
        args = parser.parse_args()
        self.fixed: bool = args.fixed
        self.seed: int = args.seed
        self.late: float = args.late
        self.after: Path | None = args.after
        self.switches = {name for name in switches if getattr(args, name.replace("-", "_"))}
        self.device = device
        self.random = random.Random(self.seed)
        self.leading_in = bool(self.late or self.after)
        self._counting = False

    @property
    def healthy(self) -> bool:
        """Whether the present step is to run without the fault."""
        return self.fixed or self.leading_in

    def about(self, size: int, spread: float = 0.1) -> int:
        """Returns the size, or under a seed one that is near it."""
        return round(size * self.random.uniform(1 - spread, 1 + spread)) if self.seed else size

    def counted(self, steps: int, period: int = 1) -> Iterator[int]:
        """Counts steps from 0. The job's outermost loop gets the lead-in before them.

        The lead-in counts from -period to -1 again and again, so what the job does
        every so many steps keeps its rhythm.
        """
        if self.leading_in and not self._counting:
            self._counting = True
            while self.after and not self.after.exists():
                yield from range(-period, 0)
            deadline = time.monotonic() + self.late
            while time.monotonic() < deadline:
                yield from range(-period, 0)
            self.leading_in = False
        yield from range(steps)

    def paced(self, steps: int, seconds: float, period: int = 1) -> Iterator[int]:
        """Counts steps, and waits after each until it has taken its share of the seconds."""
        for step in self.counted(steps, period):
            share = self.about(1000, 0.3) / 1000 * seconds / steps
            deadline = time.monotonic() + share
            yield step
            time.sleep(max(deadline - time.monotonic(), 0.001))
            # This comes on top, or the wait would hide what tracing it costs.
            self.keep_busy(share)

    def keep_busy(self, seconds: float) -> None:
        """Under --late, makes and drops the small tensors of so many seconds of a deep model."""
        if not self.late:
            return
        # Imported here because launchers and supervisors do without it.
        import torch

        for _ in range(round(seconds * TENSORS_A_SECOND)):
            torch.empty(256, device=self.device)
