"""A clock that stands still while this process does: after Ctrl-Z, or in a suspended job."""

import time

LONGEST_STEP = 0.5
"""Whoever waits for a worker reads the clock five times as often, so a longer gap in the wait is
a suspension."""


class Clock:
    def __init__(self) -> None:
        self.gaps = 0
        self._seconds, self._read = 0.0, time.monotonic()

    def __call__(self) -> float:
        before, self._read = self._read, time.monotonic()
        if self._read - before > LONGEST_STEP:
            self.gaps += 1
        else:
            self._seconds += self._read - before
        return self._seconds


clock = Clock()
