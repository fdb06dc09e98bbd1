"""Splits a pass that is too large for one launch."""

from collections.abc import Iterator
from math import prod

from runners.ops.program import Access, Pass

POINT_LIMIT = 2**30
"""Points in one launch, so that a tile's coordinates fit in 31 bits even where it overhangs."""


def pieces(step: Pass, limit: int = POINT_LIMIT) -> Iterator[Pass]:
    """The pass, cut along its longest axis until no piece has more than `limit` points."""
    if prod(step.shape) <= limit:
        yield step
        return
    axis = step.shape.index(max(step.shape))
    # At a power of two, so that the second part is as well aligned as the first.
    cut = 1 << (step.shape[axis] - 1).bit_length() - 1
    for start, extent in ((0, cut), (cut, step.shape[axis] - cut)):
        target, *factors = (_advanced(a, axis, start) for a in (step.target, *step.factors))
        shape = (*step.shape[:axis], extent, *step.shape[axis + 1 :])
        piece = step._replace(shape=shape, target=target, factors=tuple(factors))
        yield from pieces(piece.simplified(), limit)


def _advanced(access: Access, axis: int, start: int) -> Access:
    lookups = (k._replace(offset=k.offset + start * k.strides[axis]) for k in access.lookups)
    offset = access.offset + start * access.strides[axis]
    return access._replace(offset=offset, lookups=tuple(lookups))
