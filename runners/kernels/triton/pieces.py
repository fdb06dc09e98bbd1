"""Splits a pass that is too large for one launch."""

from collections.abc import Iterator
from math import prod
from typing import Any

from runners.ops.program import Pass, Window
from runners.ops.rules import OperandError

POINT_LIMIT = 2**30
"""Points in one launch, so that a tile's coordinates fit in 31 bits even where it overhangs. A
reduction may have that many rows, each of that many points."""


def pieces(step: Pass, limit: int = POINT_LIMIT, of_rows: bool = False) -> Iterator[Pass]:
    """The pass, cut until no piece has more than `limit` points outside its rows, or inside."""
    extents = [
        n if bool(r) == of_rows else 1 for n, r in zip(step.shape, step.row_axes, strict=True)
    ]
    if step.segments and max(step.shape[1], prod(extents)) > limit:
        reason = f"a GPU takes up to {limit} entries and results at once; pass fewer bags a call"
        raise OperandError("offsets", reason)
    if prod(extents) <= limit:
        yield step
        return
    axis = extents.index(max(extents))
    # At a power of two, so that the second part is as well aligned as the first.
    cut = 1 << (step.shape[axis] - 1).bit_length() - 1
    for start, extent in ((0, cut), (cut, step.shape[axis] - cut)):
        yield from pieces(_narrowed(step, axis, start, extent).simplified(), limit, of_rows)


def _narrowed(step: Pass, axis: int, start: int, extent: int) -> Pass:
    def advanced(part: Any) -> Any:
        return part._replace(offset=part.offset + start * part.strides[axis])

    def shifted(window: Window) -> Window:
        ends = (min(max(end - start, 0), extent) for end in (window.start, window.stop))
        return Window(window.strides, *ends) if window.strides[axis] else window

    shape = (*step.shape[:axis], extent, *step.shape[axis + 1 :])
    return step.readdressed(advanced).rewindowed(shifted)._replace(shape=shape)
