"""Which of this process's threads do a call's work, and where they run."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

BUSY_SHARE = 0.1
"""A thread took part if it ran for this share of the busiest one's time. An idle pool thread
that wakes and sleeps again stays far below."""


def _cpu_times() -> dict[int, int]:
    times = {}
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(OSError):  # the thread has ended
            # Linux's id for a thread's CPU clock, as pthread_getcpuclockid builds it.
            times[thread] = time.clock_gettime_ns(~thread << 3 | 6)
    return times


class Threads:
    def __init__(self, cpus: tuple[int, ...]) -> None:
        self._cpus = cpus
        self._main = threading.get_native_id()
        self._busy = [self._main]
        self._pinned: list[int] = []
        self.most_used = 1
        for thread in _cpu_times():
            _pin(thread, cpus)

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = _cpu_times()
        yield
        spent = {thread: now - before.get(thread, 0) for thread, now in _cpu_times().items()}
        least = BUSY_SHARE * max(spent.values(), default=0)
        self._busy = [thread for thread, ns in spent.items() if ns > least] or [self._main]
        self.most_used = max(self.most_used, min(len(self._busy), len(self._cpus)))

    def spread(self) -> None:
        """Gives each busy pool thread a CPU of its own, and moves the main thread to the first.

        Threads that wake together from a stop often land on one CPU, and spin there in turn for
        milliseconds. The main thread stays free to move, since any new pool inherits its CPUs.
        """
        crowded = len(self._busy) > len(self._cpus)
        pool = [] if crowded else sorted(set(self._busy) - {self._main})
        if pool != self._pinned:
            for thread in self._pinned:
                _pin(thread, self._cpus)
            for thread, cpu in zip(pool, reversed(self._cpus), strict=False):
                _pin(thread, [cpu])
            self._pinned = pool
        if pool:
            _pin(self._main, self._cpus[:1])
            _pin(self._main, self._cpus)

    def waits(self) -> dict[int, int]:
        """Nanoseconds that each busy thread has spent ready to run while its CPU ran another."""
        waits = {}
        for thread in self._busy:
            with suppress(OSError):  # the thread has ended, or the kernel keeps no such figure
                statistics = Path(f"/proc/self/task/{thread}/schedstat").read_text()
                waits[thread] = int(statistics.split()[1])
        return waits


def _pin(thread: int, cpus: Iterable[int]) -> None:
    with suppress(ProcessLookupError):
        os.sched_setaffinity(thread, cpus)
