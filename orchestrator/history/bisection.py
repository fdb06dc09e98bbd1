"""Chooses which commits of a range to measure."""

from collections.abc import Callable
from math import ceil

EVERY_ONE = 10
"""A range of up to this many commits is measured whole."""
PARTS = 4
"""A longer one is first cut into so many parts, since a loss and its repair cancel at the ends."""


def bisect(
    count: int, builds: Callable[[int], bool], differ: Callable[[int, int], bool]
) -> list[int]:
    """The positions that were measured. `differ` has been asked of every two neighbours in it."""
    first = next(filter(builds, range(count)), count)
    last = next(filter(builds, range(count - 1, first, -1)), None)
    if last is None:
        return [first][: count - first]
    widest = 1 if count - 1 <= EVERY_ONE else ceil((last - first) / PARTS)

    def after(low: int, high: int) -> list[int]:
        if high - low > widest or differ(low, high):
            inner = sorted(range(low + 1, high), key=lambda at: abs(2 * at - low - high))
            if (middle := next(filter(builds, inner), None)) is not None:
                return after(low, middle) + after(middle, high)
            differ(low, high)
        return [high]

    return [first, *after(first, last)]
