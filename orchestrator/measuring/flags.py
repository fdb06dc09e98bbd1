"""Reasons to doubt a time, each as "symptom: cause; remedy"."""

from collections.abc import Iterator, Sequence

from orchestrator.measuring.cell import Cell
from orchestrator.measuring.verdicts import TRIM, speedup, verdict
from runners.worker.protocol import Slice

IMPLAUSIBLE = 1.5
"""Times the limit's speed. A kernel can beat a plain stream by a tenth or two, through a luckier
mix of reads and writes, but not by half."""

MUCH_SLOWER = 1.5

COLLAPSE = 3
"""Taking turns with another op costs a call its caches, which stays well under this."""

OVERHEAD_MS = 0.005
"""Differences below this are the cost of a call, and say nothing about memory or threads."""

PYTHON_CALL_MS = 0.0005
"""What the cheapest call on tensors costs from Python, beyond its work."""

FAULT_MS = 0.001
"""A minor page fault, with the zeroing of its page."""

DISTURBED = 0.05
"""The share of a slice that a disturbance must take to matter: the noise band."""


def is_implausible(cell: Cell, limit_ms: float | None) -> bool:
    ms = cell.median_ms
    return limit_ms is not None and limit_ms > max(IMPLAUSIBLE * ms, ms + OVERHEAD_MS)


def flags(cell: Cell, limit_ms: float | None, others: Sequence[Cell]) -> Iterator[str]:
    """`others` are the timed cells of the same case."""
    ms = cell.median_ms
    if limit_ms and is_implausible(cell, limit_ms):
        yield (
            f"{limit_ms / ms:.1f}x as fast as streaming the same bytes: the checks found no fault, "
            "but it gets no speed-up and counts towards no figure; look for work that it skips, "
            "or try `cache: cold`"
        )
    faulted = [taken.faults * FAULT_MS > DISTURBED * taken.total_ms for taken in cell.slices]
    if _often(faulted) and not (cell.worker and cell.worker.job.allocates):
        yield (
            "page faults in the timed calls: the backend allocates fresh memory in each call; "
            "write straight into `out`, and reuse scratch space"
        )
    if _often([taken.waited_ms > DISTURBED * taken.total_ms for taken in cell.slices]):
        yield (
            "its threads waited for their CPUs: other load on the machine, or more threads than it "
            "was given; stop the other work and run again"
        )
    fewer = [
        other
        for other in others
        if (other.backend, other.lane.device) == (cell.backend, cell.lane.device)
        and other.lane.threads < cell.lane.threads
    ]
    if best := min(fewer, key=lambda other: other.median_ms, default=None):
        yield from _slower_with_threads(cell, best)
    if (slowdown := cell.observations.mixed_slowdown or 0) > COLLAPSE:
        yield (
            f"{slowdown:.0f}x slower between PyTorch's threaded ops: its threads and OpenMP's spin "
            "on each other's CPUs; run on PyTorch's threads, or let yours sleep between calls"
        )
    if cause := cell.observations.throttled:
        yield f"the GPU was throttled: {cause} held its clocks down; let it cool and run again"


def decided_by_python(cell: Cell, base: Cell) -> Iterator[str]:
    """Whether a verdict would be another, if the one native side were called from Python too."""

    def is_native(each: Cell) -> bool:
        return bool(each.worker and each.worker.loaded and each.worker.loaded.native)

    def from_python(each: Cell) -> list[Slice]:
        extra = PYTHON_CALL_MS * is_native(each)
        return [taken._replace(ms=tuple(ms + extra for ms in taken.ms)) for taken in each.slices]

    if is_native(cell) != is_native(base):
        charged = verdict(speedup(from_python(base), from_python(cell)))
        if charged != verdict(speedup(base.slices, cell.slices)):
            yield (
                f"`{charged}` if both were called from Python: the native loop is spared about "
                "0.5 us a call, and that decides the verdict; compare at a larger size"
            )


def _slower_with_threads(cell: Cell, best: Cell) -> Iterator[str]:
    if cell.median_ms > max(MUCH_SLOWER * best.median_ms, best.median_ms + OVERHEAD_MS):
        yield (
            f"{cell.median_ms / best.median_ms:.1f}x slower on {cell.lane.threads} threads than on "
            f"{best.lane.threads}: waking threads or sharing cache lines costs more than it gains; "
            "use fewer threads at this size"
        )


def _often(disturbed: list[bool]) -> bool:
    """In more rounds than trimming drops."""
    return sum(disturbed) > TRIM * len(disturbed)
