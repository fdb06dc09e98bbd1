"""Sets of bytes of one storage, which know their size without listing their members.

Most questions have a closed form: a view without overlap, distinct rows of a table, a set less a
subset of it. Only when none applies are the members listed, and then as runs of bytes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.int64]
Axis = tuple[int, int]
"""An extent, and a stride in bytes."""


class Runs(NamedTuple):
    """Half-open ranges of bytes."""

    starts: Offsets
    ends: Offsets

    def merged(self) -> "Runs":
        """The same bytes in ascending runs that do not touch."""
        if not self.starts.size:
            return self
        starts, ends = np.sort(self.starts, axis=None), np.sort(self.ends, axis=None)
        gap = starts[1:] > ends[:-1]
        return Runs(starts[np.append(True, gap)], ends[np.append(gap, True)])

    def within(self, other: "Runs") -> tuple[Offsets, "Runs"]:
        """The parts of these runs that lie in merged `other`, and the run that each is from."""
        first = np.searchsorted(other.ends, self.starts, side="right")
        owner, nth = spread(np.searchsorted(other.starts, self.ends) - first)
        met = first[owner] + nth
        starts = np.maximum(self.starts[owner], other.starts[met])
        return owner, Runs(starts, np.minimum(self.ends[owner], other.ends[met]))


def spread(counts: Offsets) -> tuple[Offsets, Offsets]:
    """Every pair (i, j) with j below `counts[i]`."""
    owner = np.repeat(np.arange(counts.size), counts)
    return owner, np.arange(owner.size) - (np.cumsum(counts) - counts)[owner]


class Box(NamedTuple):
    """A strided view in normal form: a run of `length` bytes, repeated along `axes`."""

    start: int
    length: int
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, start: int, length: int, axes: Iterable[Axis]) -> Self:
        kept: list[Axis] = []
        for stride, extent in sorted((stride, extent) for extent, stride in axes if extent > 1):
            if stride <= length:
                length += (extent - 1) * stride
            elif kept and stride == prod(kept[-1]):
                kept[-1] = (kept[-1][0] * extent, kept[-1][1])
            else:
                kept.append((extent, stride))
        return cls(start, length, tuple(kept))

    @property
    def end(self) -> int:
        return self.start + self.length + sum((n - 1) * stride for n, stride in self.axes)

    @property
    def size(self) -> int:
        """Counts a byte again for each run that holds it."""
        return self.length * prod(extent for extent, _ in self.axes)

    @property
    def nested(self) -> bool:
        """Whether each axis steps over all the faster ones, so that no two runs meet."""
        reach = self.length
        for extent, stride in self.axes:
            if stride < reach:
                return False
            reach += (extent - 1) * stride
        return True

    def runs(self, shifts: Offsets) -> Runs:
        """The bytes of a copy of this box at each shift."""
        starts = shifts + self.start
        for extent, stride in reversed(self.axes):
            starts = np.add.outer(starts, np.arange(extent) * stride).ravel()
        return Runs(starts, starts + self.length).merged()


@dataclass(frozen=True, eq=False)
class ByteSet:
    size: int
    hull: Box
    """Holds every member."""
    grain: int
    """The members are whole elements of this many bytes."""
    list_runs: Callable[[], Runs]

    @classmethod
    def listed(cls, runs: Runs, grain: int) -> "ByteSet":
        """The set of `runs`, which are merged."""
        if not runs.starts.size:
            return EMPTY
        hull = Box(int(runs.starts[0]), int(runs.ends[-1] - runs.starts[0]), ())
        return cls(int((runs.ends - runs.starts).sum()), hull, grain, lambda: runs)

    @cached_property
    def runs(self) -> Runs:
        return self.list_runs()

    def surely_covers(self, other: "ByteSet") -> bool:
        """Whether `other` can be seen to be a subset without listing either."""
        if other is self or not other.size:
            return True
        mine, theirs = self.hull, other.hull
        if self.size != mine.size or not mine.nested:
            return False
        inside = mine.start <= theirs.start and theirs.end <= mine.end
        return mine == theirs or (inside and not mine.axes)

    def __or__(self, other: "ByteSet") -> "ByteSet":
        if self.surely_covers(other):
            return self
        if other.surely_covers(self):
            return other

        def runs() -> Runs:
            starts, ends = map(np.concatenate, zip(self.runs, other.runs, strict=True))
            return Runs(starts, ends).merged()

        return ByteSet.listed(runs(), min(self.grain, other.grain))

    def __sub__(self, other: "ByteSet") -> "ByteSet":
        if other.surely_covers(self):
            return EMPTY
        if not other.size or other.hull.end <= self.hull.start or self.hull.end <= other.hull.start:
            return self

        def runs() -> Runs:
            beyond = max(self.hull.end, other.hull.end) + 1
            gaps = Runs(np.append(-1, other.runs.ends), np.append(other.runs.starts, beyond))
            return self.runs.within(gaps)[1]

        grain = min(self.grain, other.grain)
        if self.surely_covers(other):
            return ByteSet(self.size - other.size, self.hull, grain, runs)
        return ByteSet.listed(runs(), grain)

    def __and__(self, other: "ByteSet") -> "ByteSet":
        return other if self.surely_covers(other) else self - (self - other)


_NONE = np.empty(0, np.int64)
EMPTY = ByteSet(0, Box(0, 0, ()), 1, lambda: Runs(_NONE, _NONE))
