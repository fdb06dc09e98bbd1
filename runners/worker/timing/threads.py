"""Which of this process's threads do a call's work, and where they run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from runners.worker import linux

BUSY_SHARE = 0.1
"""A thread took part if it ran for this share of the busiest one's time. An idle pool thread
that wakes and sleeps again stays far below."""


class Threads:
    def __init__(self, cpus: tuple[int, ...]) -> None:
        self._cpus = cpus
        self._main = threading.get_native_id()
        self._busy = [self._main]
        self._pinned: list[int] = []
        self.most_used = 1
        for thread in linux.cpu_times():
            linux.pin(cpus, thread)

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = linux.cpu_times()
        yield
        spent = {thread: now - before.get(thread, 0) for thread, now in linux.cpu_times().items()}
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
                linux.pin(self._cpus, thread)
            for thread, cpu in zip(pool, reversed(self._cpus), strict=False):
                linux.pin([cpu], thread)
            self._pinned = pool
        if pool:
            linux.pin(self._cpus[:1])
            linux.pin(self._cpus)

    def waits(self) -> dict[int, int]:
        return linux.waits(self._busy)
