"""The CPUs that this process may use, and which of them a thread count gets."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator.machine.cgroups import ROOT, cpu_quota, words
from runners.worker import linux

UNKNOWN_CACHE_BYTES = 128 << 20
"""Where a sandbox hides the cache sizes: about the L3 of a large server CPU."""


class Cache(NamedTuple):
    name: str
    size: int
    sharers: str
    """Tells one instance from another."""


class Cpu(NamedTuple):
    id: int
    core: str
    node: str
    caches: tuple[Cache, ...] = ()


@dataclass(frozen=True)
class Topology:
    cpus: tuple[Cpu, ...]
    """Those in the affinity mask."""
    quota: float | None = None

    @property
    def usable(self) -> int:
        """The most threads that run without taking turns or being throttled: `max`."""
        return min(len(self.cpus), max(int(self.quota or len(self.cpus)), 1))

    def nodes(self) -> list[list[Cpu]]:
        """The CPUs of each NUMA node, the node with the most cores first."""
        nodes: dict[str, list[Cpu]] = {}
        for cpu in self.cpus:
            nodes.setdefault(cpu.node, []).append(cpu)
        return sorted(nodes.values(), key=lambda node: -len({cpu.core for cpu in node}))

    def pick(self, threads: int) -> tuple[int, ...]:
        """One CPU of each physical core, node by node, before any core's second thread."""
        firsts: dict[str, int] = {}
        siblings = []
        for node in self.nodes():
            for cpu in node:
                if firsts.setdefault(cpu.core, cpu.id) != cpu.id:
                    siblings.append(cpu.id)
        return tuple([*firsts.values(), *siblings][:threads])

    def cache_sizes(self) -> dict[str, int]:
        return {cache.name: cache.size for cache in self.nodes()[0][0].caches}

    def cache_bytes(self, ids: Iterable[int]) -> int:
        """All the cache that these CPUs can keep data in."""
        chosen = set(ids)
        caches = {cache for cpu in self.cpus if cpu.id in chosen for cache in cpu.caches}
        return sum(cache.size for cache in caches) or UNKNOWN_CACHE_BYTES


def read_topology(root: Path = ROOT, allowed: Iterable[int] | None = None) -> Topology:
    ids = sorted(linux.allowed_cpus() if allowed is None else allowed)
    cpus = (_read_cpu(root / f"sys/devices/system/cpu/cpu{id}", id) for id in ids)
    return Topology(tuple(cpus), cpu_quota(root))


def _read_cpu(folder: Path, id: int) -> Cpu:
    def text(path: Path) -> str:
        return "".join(words(path))

    caches = []
    for cache in sorted(folder.glob("cache/index*")):
        kind, size = text(cache / "type"), text(cache / "size")
        if kind != "Instruction" and size.endswith("K"):
            name = f"L{text(cache / 'level')}{'d' if kind == 'Data' else ''}"
            caches.append(Cache(name, int(size[:-1]) << 10, text(cache / "shared_cpu_list")))
    core = text(folder / "topology/thread_siblings_list") or str(id)
    node = next((link.name for link in folder.glob("node[0-9]*")), "node0")
    return Cpu(id, core, node, tuple(caches))
