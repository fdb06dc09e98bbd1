"""Which cells a suite has on a machine, and roughly what each case will cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.config.suite import Suite
from orchestrator.machine import Machine
from orchestrator.machine.topology import Topology
from runners.worker.arena import allotments, arena_bytes, target_name
from runners.worker.case import Case, reduction

FLUSH_FACTOR = 2
"""Caches are not strictly least-recently-used, so reading their size once leaves lines behind."""

WORKER_BYTES = 250 << 20
WORKER_START_SECONDS = 2.0
"""What importing torch costs each worker."""

NO_GPU = "no GPU was found; `orchestrate check` runs Triton kernels on the CPU"


@dataclass(frozen=True)
class Lane:
    """A device and a thread count. The backends of one lane are compared with each other."""

    device: str
    threads: int
    cpus: tuple[int, ...]
    cache: str
    flush_bytes: int = 0
    wanted: bool = True
    skipped: str | None = None
    """Why the lane cannot run."""


def thread_counts(suite: Suite, most: int) -> list[int]:
    if suite.threads == "sweep":
        return sorted({*(1 << power for power in range(most.bit_length())), most})
    return sorted({most if count == "max" else count for count in suite.threads})


def plan_lanes(suite: Suite, machine: Machine) -> list[Lane]:
    """The lanes of both devices, including those that are not wanted or cannot run."""
    topology = machine.topology
    wanted = suite.devices or (("cpu", "cuda") if machine.gpu else ("cpu",))

    def lane(device: str, threads: int, cache: str, skipped: str | None) -> Lane:
        if device not in wanted and skipped is None:
            skipped = f"the backend runs only on {device}; add that to `devices`"
        cpus = topology.pick(threads)
        cold_cpu = (device, cache) == ("cpu", "cold")
        flush = FLUSH_FACTOR * topology.cache_bytes(cpus) if cold_cpu else 0
        return Lane(device, threads, cpus, cache, flush, device in wanted, skipped)

    counts = thread_counts(suite, topology.usable)
    return [
        *(lane("cpu", n, suite.cache or "warm", _too_many(n, topology)) for n in counts),
        lane("cuda", 1, suite.cache or "cold", None if machine.gpu else NO_GPU),
    ]


def lanes_for(devices: Sequence[str], lanes: Sequence[Lane]) -> list[Lane]:
    """Where a backend has cells. One that the run leaves no device has them `skipped`."""
    own = [lane for lane in lanes if lane.device in devices]
    return [lane for lane in own if lane.wanted] or own


def _too_many(threads: int, topology: Topology) -> str | None:
    if threads <= topology.usable:
        return None
    bound = "CPU quota" if topology.usable < len(topology.cpus) else "CPU affinity"
    return f"{threads} threads, but this process's {bound} allows {topology.usable}; use `max`"


def memory_needed(case: Case) -> int:
    """The operands, and the referee's copies of the outcome: more where it is also run in f64."""
    if (target := target_name(case)) is None:
        return 4 * arena_bytes(case)
    copies = 5 if reduction(case) else 2
    return arena_bytes(case) + copies * allotments(case)[target].size


def rough_seconds(case: Case) -> float:
    """For one cell: the fixed cost, rounds up to their budget, and the fewest calls it takes."""
    call = arena_bytes(case) / 8e9  # one core streams 10 to 40 GB/s, and strided kernels less
    return 0.04 + min(0.25, 80 * call) + 8 * call


def size_text(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def too_large(case: Case, room: int) -> str | None:
    if (needed := memory_needed(case)) <= room:
        return None
    sizes = f"needs {size_text(needed)} of memory and {size_text(room)} is free"
    return f"{sizes}; shrink the case or use a larger machine"
