"""Times one call, a slice at a time, on the CPU or on a GPU."""

from collections.abc import Callable
from typing import Protocol

from runners.worker.arena import Pages
from runners.worker.protocol import Job, Observations, Slice

Work = Callable[[], object]


class Timer(Protocol):
    def once(self) -> tuple[object, float]:
        """Makes the call. Returns its result and its milliseconds on the wall clock."""

    def warm(self, calls: int | None) -> None:
        """Untimed calls before the first round: that many, or as many as it takes."""

    def slice(self) -> Slice: ...

    def observations(self) -> Observations: ...


def timer_for(call: Work, job: Job, pages: Pages, operand_bytes: int) -> Timer:
    if job.device == "cuda" and not job.interpreted:
        from runners.worker.timing.gpu import GpuTimer

        return GpuTimer(call, job.cold)
    from runners.worker.timing.cpu import CpuTimer, flusher

    return CpuTimer(call, job.cpus, flusher(job, pages, operand_bytes) if job.cold else None)
