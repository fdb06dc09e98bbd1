"""Slices of a call on the CPU."""

import gc
import resource
from collections.abc import Callable
from itertools import repeat
from time import perf_counter

from runners.worker import linux
from runners.worker.arena import Pages
from runners.worker.protocol import Job, Observations, Slice
from runners.worker.timing import Work
from runners.worker.timing.threads import Threads

BLOCK_MS = 0.2
"""Short calls are timed in blocks this long, of which reading the clock is under 0.1%. Longer
ones would only meet more interrupts, and put the two sides of a ratio further apart."""

BLOCKS = 3
"""The fewest whose median ignores one interrupt."""

SHORT_MS = 5.0
"""A longer call is a slice by itself: more rounds then tell more than more samples would."""

CACHED_MS = 25.0
"""A shorter call gets an untimed one first, to own the caches and have its pool spinning.
Refilling a 32 MB cache takes about a millisecond, the same for every contender."""

CACHE_LINE = 64


def flusher(job: Job, pages: Pages, operand_bytes: int) -> Callable[[], None]:
    """Evicts the operands by reading the shared pages behind them, a part on each CPU."""
    mapping = pages.mapped(operand_bytes + job.flush_bytes)
    share = job.flush_bytes // len(job.cpus)

    def flush() -> None:
        # Hopping needs no second thread pool, which would spin beside the backend's own.
        for number, cpu in enumerate(reversed(job.cpus)):
            linux.pin([cpu])
            start = operand_bytes + number * share
            mapping[start : start + share : CACHE_LINE]
        linux.pin(job.cpus)

    return flush


class CpuTimer:
    def __init__(
        self,
        call: Work,
        cpus: tuple[int, ...],
        flush: Callable[[], None] | None,
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self._call, self._flush, self._clock = call, flush, clock
        self._threads = Threads(cpus)
        self._ms = 0.0

    def once(self) -> tuple[object, float]:
        with self._threads.watching():
            start = self._clock()
            result = self._call()
            self._ms = (self._clock() - start) * 1e3
        return result, self._ms

    def warm(self, calls: int | None) -> None:
        for _ in range(calls or 0):
            self.once()
        # The checked call was warm-up enough if it was long.
        if calls is None and self._ms < CACHED_MS:
            with self._threads.watching():
                self._fill_block()

    def slice(self) -> Slice:
        self._threads.spread()
        gc.disable()
        try:
            with self._threads.watching():
                taken = self._measure()
        finally:
            gc.enable()
        self._ms = min(taken.ms)
        return taken

    def _measure(self) -> Slice:
        calls = 1
        if self._flush is None and self._ms < CACHED_MS:
            calls = self._fill_block()
        waits, faults, samples = self._threads.waits(), _page_faults(), []
        for _ in range(BLOCKS if self._ms < SHORT_MS and self._flush is None else 1):
            if self._flush is not None:
                self._flush()
                waits = self._threads.waits()
            samples.append(self._block(calls) / calls)
        faults = _page_faults() - faults
        waited = [ns - waits.get(thread, ns) for thread, ns in self._threads.waits().items()]
        return Slice(tuple(samples), calls, faults, max(waited, default=0) / 1e6)

    def _fill_block(self) -> int:
        """Makes untimed calls for `BLOCK_MS`. Returns how many would fill it at their last pace."""
        self._ms = self._block(1)
        # The first call after a wake-up is slow, so it sets the pace only if calls are long.
        spent, calls = 0.0, 1
        while spent < BLOCK_MS and self._ms < SHORT_MS:
            ms = self._block(calls)
            spent, self._ms, calls = spent + ms, ms / calls, calls * 2
        return max(1, round(BLOCK_MS / self._ms))

    def _block(self, calls: int) -> float:
        call, clock = self._call, self._clock
        start = clock()
        for _ in repeat(None, calls):
            call()
        return (clock() - start) * 1e3

    def observations(self) -> Observations:
        return Observations(self._threads.most_used)


def _page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt
