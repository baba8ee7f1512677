"""The memory that this process may use. In a container it is less than the host's."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# Of cgroup v2, then of v1.
MEMORY_FILES = [
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]


def available_memory() -> int:
    """In bytes. Cached files that the kernel would drop count as free."""
    free = [psutil.virtual_memory().available]
    for group in _groups():
        for limit_file, usage_file, cache_key in MEMORY_FILES:
            match _words(group, limit_file, usage_file, "memory.stat"):
                case [limit, usage, *stat] if limit.isdecimal():
                    cache = stat[stat.index(cache_key) + 1] if cache_key in stat else 0
                    free.append(int(limit) - int(usage) + int(cache))
    return max(0, min(free))


def _groups() -> Iterator[Path]:
    """This process's control groups and their ancestors, any of which may set the limit."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            mount = CGROUPS / "memory" if controllers else CGROUPS
            yield from (mount / group for group in (own, *own.parents))


def _words(group: Path, *names: str) -> list[str]:
    try:
        return [word for name in names for word in (group / name).read_text().split()]
    except OSError:  # the other version's files, or a group that a container does not see
        return []
