"""Which point of the pass that wrote a value each point of a pass that reads it needs."""

from math import prod
from typing import NamedTuple

from runners.ops.layout import Shape
from runners.ops.program import Access


class Piece(NamedTuple):
    """An axis of the fused pass. One step on it is a whole number of steps on an axis of each."""

    extent: int
    consumer: tuple[int, int]
    producer: tuple[int, int]
    """Each is an axis and that number."""


class Correspondence(NamedTuple):
    pieces: list[Piece]
    origin: list[int]
    """The producer's point at the first point of the fused pass."""
    shape: Shape
    """The pieces' extents, but for an axis that is read only inside a window."""

    def of_consumer(self, strides: Shape) -> Shape:
        return tuple(strides[p.consumer[0]] * p.consumer[1] for p in self.pieces)

    def of_producer(self, strides: Shape) -> Shape:
        return tuple(p.producer[1] and strides[p.producer[0]] * p.producer[1] for p in self.pieces)

    def covers(self, axis: int, extent: int) -> bool:
        """Whether the pieces visit each position along an axis of the producer exactly once."""
        moves = [(abs(p.producer[1]), p.extent) for p in self.pieces if p.producer[0] == axis]
        steps = sorted(move for move in moves if move[0])
        wanted = [prod(n for _, n in steps[:at]) for at in range(len(steps) + 1)]
        return [*(count for count, _ in steps), extent] == wanted


def correspondence(
    written_shape: Shape, written: Access, shape: Shape, read: Access
) -> Correspondence | None:
    """Splits the axes of a read until each piece stays on one of the producer's axes.

    None if no strides can follow the read, or if it leaves what was written.
    """
    extents = list(shape)
    lowest = read.offset - written.offset
    for window in read.windows:
        extents[window.axis] = window.stop - window.start
        lowest += window.start * read.strides[window.axis]
    lowest += sum((n - 1) * s for n, s in zip(extents, read.strides, strict=True) if s < 0)
    if (origin := _point_at(lowest, written_shape, written.strides)) is None:
        return None
    room = [n - 1 - at for n, at in zip(written_shape, origin, strict=True)]
    skipped = {window.axis: window.start for window in read.windows}
    pieces = []
    for axis, (extent, stride) in enumerate(zip(extents, read.strides, strict=True)):
        done = 1
        if stride == 0 or extent == 1:
            pieces.append(Piece(extent, (axis, 1), (0, 0)))
            continue
        while done < extent:
            distance, left = abs(stride) * done, extent // done
            fits = [(s, at) for at, s in enumerate(written.strides) if distance % s == 0]
            if not fits:
                return None
            unit, at = max(fits)
            count = distance // unit
            taken = left if (left - 1) * count <= room[at] else room[at] // count + 1
            if taken < 2 or (taken < left and (left % taken or axis in skipped)):
                return None
            room[at] -= (taken - 1) * count
            if stride < 0:
                origin[at], count = origin[at] + (taken - 1) * count, -count
            origin[at] -= skipped.get(axis, 0) * count
            pieces.append(Piece(taken, (axis, done), (at, count)))
            done *= taken
    whole = (shape[p.consumer[0]] if p.consumer[0] in skipped else p.extent for p in pieces)
    return Correspondence(pieces, origin, tuple(whole))


def _point_at(distance: int, shape: Shape, strides: Shape) -> list[int] | None:
    point = [0] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda axis: -strides[axis]):
        if distance >= strides[axis]:
            point[axis], distance = distance // strides[axis], distance % strides[axis]
    inside = all(at < extent for at, extent in zip(point, shape, strict=True))
    return point if inside and distance == 0 else None
