"""What this machine has, and how much of it this process may use."""

import hashlib
import platform
from dataclasses import dataclass
from typing import Any, Self

import psutil

from orchestrator.machine.gpu import Gpu, find_gpu
from orchestrator.machine.topology import Topology, read_topology
from runners.worker import linux


def hardware(description: dict[str, Any]) -> dict[str, Any]:
    """What tells machines apart. An update of Linux changes `kernel`, and `memory` a little."""
    return {key: description.get(key) for key in ("cpu", "cores", "usable", "caches", "gpu")}


@dataclass(frozen=True)
class Machine:
    cpu: str
    topology: Topology
    gpu: Gpu | None

    @classmethod
    def here(cls) -> Self:
        return cls(linux.cpu_name() or platform.machine(), read_topology(), find_gpu())

    def describe(self) -> dict[str, Any]:
        return {
            "cpu": self.cpu,
            "cores": len({cpu.core for cpu in self.topology.cpus}),
            "cpus": [cpu.id for cpu in self.topology.cpus],
            "usable": self.topology.usable,
            "caches": self.topology.cache_sizes(),
            "memory": psutil.virtual_memory().total,
            "kernel": platform.release(),
            "gpu": self.gpu.name if self.gpu else None,
            "gpu_l2": self.gpu.l2_bytes if self.gpu else None,
        }

    @property
    def label(self) -> str:
        """The same for machines that are alike, and free of host names since runs get published."""
        alike = repr(hardware(self.describe()))
        parts = [self.cpu, f"{self.topology.usable} CPUs", *([self.gpu.name] if self.gpu else [])]
        return f"{', '.join(parts)} ({hashlib.sha256(alike.encode()).hexdigest()[:4]})"
