"""The limit of this process's memory cgroup, for the examples that size themselves by it."""

from pathlib import Path

from scenario import MIB

LARGEST = 1536 * MIB
HARMLESS = 320 * MIB


class Cgroup:
    """The memory cgroup, in either version of the hierarchy."""

    def __init__(self) -> None:
        self.folder = Path("/sys/fs/cgroup")
        self.limit_file, self.usage_file = "memory.max", "memory.current"
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if "memory" in controllers.split(","):
                self.folder = Path(f"/sys/fs/cgroup/memory{path}")
                self.limit_file, self.usage_file = "memory.limit_in_bytes", "memory.usage_in_bytes"
                break
            if not controllers:
                self.folder = Path(f"/sys/fs/cgroup{path}")

    def limit(self) -> int | None:
        """Returns the limit, unless there is none or it is more than an example should fill."""
        try:
            limit = int((self.folder / self.limit_file).read_text())
        except (OSError, ValueError):
            return None
        return limit if limit <= LARGEST else None

    def used(self) -> int:
        """Returns the bytes in use, less the file cache, which the kernel can take back."""
        stat = dict(line.split() for line in (self.folder / "memory.stat").read_text().splitlines())
        cache = int(stat["active_file"]) + int(stat["inactive_file"])
        return int((self.folder / self.usage_file).read_text()) - cache

    def room(self, share: float = 1.0) -> int:
        """Returns the bytes left below that share of the limit, or with no limit a harmless sum."""
        limit = self.limit()
        return HARMLESS if limit is None else max(int(share * limit) - self.used(), 0)
