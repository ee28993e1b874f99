"""Classes with no methods of their own, in a module whose body Python has freed."""

import collections
import dataclasses
import sys

SLOTS = {"slots": True} if sys.version_info >= (3, 10) else {}

Point = collections.namedtuple("Point", "x y")
name = "".join(reversed("dedaol_akkouq"))
Loaded = collections.namedtuple(name, "x")


@dataclasses.dataclass(**SLOTS)
class Batch:
    samples: bytes


class Empty:
    pass
