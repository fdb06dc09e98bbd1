"""The CPU and memory limits of this process's control groups, in version 1 or 2."""

from collections.abc import Iterator
from pathlib import Path

import psutil

ROOT = Path("/")

_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def words(path: Path) -> list[str]:
    """A kernel file's contents. Which of them exist depends on the kernel and the container."""
    try:
        return path.read_text().split()
    except OSError:
        return []


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """This process's group and all above it, since each of their limits applies."""
    for line in words(root / "proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if path and (not controllers or controller in controllers.split(",")):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / level


def cpu_quota(root: Path = ROOT) -> float | None:
    """How many CPUs' worth of time the process gets before it is throttled."""
    quotas = []
    for group in _groups("cpu", root):
        found = words(group / "cpu.max")
        found = found or words(group / "cpu.cfs_quota_us") + words(group / "cpu.cfs_period_us")
        if found and found[0] not in ("max", "-1"):
            quotas.append(int(found[0]) / int(found[1]))
    return min(quotas, default=None)


def available_memory(root: Path = ROOT) -> int:
    """Bytes that can still be allocated without swapping or being killed."""
    room = [psutil.virtual_memory().available]
    for group in _groups("memory", root):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            limit, usage = words(group / limit_file), words(group / usage_file)
            if limit and usage and limit != ["max"]:
                found = words(group / "memory.stat")
                stat = dict(zip(found[::2], map(int, found[1::2]), strict=True))
                cached = sum(stat.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive"))
                room.append(int(limit[0]) - int(usage[0]) + cached)
    return max(min(room), 0)
