"""Slices of a call on the CPU."""

import gc
import resource
from collections.abc import Callable
from itertools import repeat
from statistics import median
from time import perf_counter

from runners.worker import linux
from runners.worker.arena import Pages
from runners.worker.probing import NoProber, Prober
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

APART_MS = 0.05
"""A longer call is timed by itself, with its inputs changed before it and its outcome read after.
For a shorter one that would cost it its place in the branch predictors and the L1 cache."""

REPEAT_GAIN, ALONE_MS, FEWEST_ALONE = 1.5, 0.003, 9
"""An honest call that is timed alone takes up to about that factor, and that time, more."""

MIXED_CALLS = 7
GROWING_CALLS, FEW_FAULTS = 10, 256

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
        neighbour: Callable[[], Work] | None = None,
    ) -> None:
        """`neighbour` makes a small threaded op of PyTorch's, to try between the calls."""
        self._call, self._flush, self._clock, self._neighbour = call, flush, clock, neighbour
        self._threads = Threads(cpus)
        self._ms, self._faults, self._last_faults = 0.0, 0, 0
        self._alone: list[float] = []
        self._apart = False
        self.keeps_memory = True
        self.prober: Prober | NoProber = NoProber()

    def once(self) -> tuple[object, float]:
        with self._threads.watching():
            faults, start = _page_faults(), self._clock()
            result = self._call()
            self._ms = (self._clock() - start) * 1e3
            self._last_faults = _page_faults() - faults
        return result, self._ms

    def warm(self, calls: int | None) -> None:
        self.prober.begin()
        with self._threads.watching():
            for _ in range(calls or 0):
                self._ms = self._time(1)
            # The checked call was warm-up enough if it was long.
            if calls is None and self._ms < CACHED_MS:
                self._fill_block()
            # A heap grows over several calls before its freed blocks serve the next.
            for _ in range(GROWING_CALLS if calls is None and self.keeps_memory else 0):
                if self._last_faults < FEW_FAULTS:
                    break
                self._ms = self._time(1)

    def slice(self) -> Slice:
        self._threads.spread()
        self.prober.begin()
        gc.disable()
        try:
            with self._threads.watching():
                taken = self._measure()
        finally:
            gc.enable()
        self._ms = min(taken.ms)
        return taken._replace(readings=self.prober.readings())

    def _measure(self) -> Slice:
        calls = 1
        if self._flush is None and self._ms < CACHED_MS:
            calls = self._fill_block()
            self._notice_cache()
        self._waits, faults, samples = self._threads.waits(), self._faults, []
        for _ in range(BLOCKS if self._ms < SHORT_MS and self._flush is None else 1):
            samples.append(self._block(calls, counted=True) / calls)
        faults = self._faults - faults
        waited = [ns - self._waits.get(thread, ns) for thread, ns in self._threads.waits().items()]
        if self._flush or self._ms < APART_MS:
            # A block's last call repeats the ones before, and a flush gives late work time to end.
            self._time(1)
            self._alone.append(self._time(1, read=False))
            self._time(1)
        return Slice(tuple(samples), calls, faults, max(waited, default=0) / 1e6)

    def _notice_cache(self) -> None:
        """A call that is far quicker when its inputs repeat is timed only on new ones."""
        if not self._apart and self._ms < APART_MS:
            while len(self._alone) < FEWEST_ALONE:
                self._alone.append(self._time(1, read=False))
            # The quickest third: a lone call is easily disturbed.
            alone = sorted(self._alone)[len(self._alone) // 3]
            self._apart = alone > REPEAT_GAIN * self._ms + ALONE_MS

    def _fill_block(self) -> int:
        """Makes untimed calls for `BLOCK_MS`. Returns how many would fill it at their last pace."""
        self._ms = self._time(1)
        # The first call after a wake-up is slow, so it sets the pace only if calls are long.
        spent, calls = 0.0, 1
        while spent < BLOCK_MS and self._ms < SHORT_MS:
            ms = self._block(calls)
            spent, self._ms, calls = spent + ms, ms / calls, calls * 2
        return max(1, round(BLOCK_MS / self._ms))

    def _block(self, calls: int, counted: bool = False) -> float:
        """Milliseconds for so many calls. Unless they are very short, each gets new inputs."""
        run = 1 if self._apart or self._ms >= APART_MS else self.prober.most_calls or calls
        return sum(self._time(min(run, calls - done), counted) for done in range(0, calls, run))

    def _time(self, calls: int, counted: bool = False, read: bool = True) -> float:
        call, clock, results = self._call, self._clock, self.prober.results
        looped = getattr(call, "repeat", None)  # a native backend's own loop
        before, after = self.prober.around(calls, counted, read)
        before()
        if counted and self._flush:
            self._flush()
            self._waits = self._threads.waits()
        faults, others = _page_faults(), repeat(None, calls - 1)
        start = clock()
        results.held = None  # freeing a result is part of its cost
        if looped:
            looped(calls)
        else:
            for _ in others:
                call()
            results.held = call()
        ms = (clock() - start) * 1e3
        after()
        self._last_faults = _page_faults() - faults
        self._faults += self._last_faults
        return ms

    def observations(self) -> Observations:
        threads = self._threads.most_used
        if threads == 1 or self._neighbour is None or self._ms >= CACHED_MS:
            return Observations(threads)
        return Observations(threads, mixed_slowdown=self._mixed_slowdown(self._neighbour()))

    def _mixed_slowdown(self, neighbour: Work) -> float:
        """Two pools that both spin while they wait take each other's CPUs for milliseconds."""

        def times(*works: Work) -> list[float]:
            found = []
            for _ in range(MIXED_CALLS):
                self.prober.restore_for(1)()
                start = self._clock()
                for work in works:
                    work()
                found.append((self._clock() - start) * 1e3)
            return found

        apart = min(times(self._call)) + min(times(neighbour))
        return median(times(self._call, neighbour)) / (apart + APART_MS)


def _page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt
