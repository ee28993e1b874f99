"""What the incidents, faults and healthy jobs share: their flags, their sizes and their pace."""

import argparse
import random
import time
from collections.abc import Iterator

MIB = 1 << 20


class Scenario:
    """The command line of an example. A seed other than 0 varies its sizes and its timing."""

    def __init__(self, description: str | None, *switches: str) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--fixed", action="store_true", help="run without the fault")
        parser.add_argument("--seed", type=int, default=0, help="vary sizes and timing")
        for switch in switches:
            parser.add_argument(f"--{switch}", action="store_true")
        args = parser.parse_args()
        self.fixed: bool = args.fixed
        self.seed: int = args.seed
        self.switches = {name for name in switches if getattr(args, name.replace("-", "_"))}
        self.random = random.Random(self.seed)

    def about(self, size: int, spread: float = 0.1) -> int:
        """Returns the size, or under a seed one that is near it."""
        return round(size * self.random.uniform(1 - spread, 1 + spread)) if self.seed else size

    def paced(self, steps: int, seconds: float) -> Iterator[int]:
        """Counts steps, and sleeps after each until it has taken its share of the seconds."""
        for step in range(steps):
            deadline = time.monotonic() + self.about(1000, 0.3) / 1000 * seconds / steps
            yield step
            time.sleep(max(deadline - time.monotonic(), 0.001))
