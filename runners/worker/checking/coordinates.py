"""Which elements of `input` each index op touches, stated apart from its lowering.

The checker must not share a mistake with the kernels, so nothing here uses `selections`.
"""

from collections.abc import Callable

import numpy as np

from runners.ops.layout import Shape
from runners.ops.op import Arguments, Picks
from runners.worker.case import Operand
from runners.worker.checking.arrays import Array, Key, unexpanded


class Coordinates:
    """For each selected element, its position along every axis of `input`."""

    def __init__(self, picks: Picks | None, arguments: Arguments) -> None:
        self._extents = arguments["input"].operand.layout.shape or (1,)
        self._axes = np.broadcast_arrays(*_RULES[picks](self._extents, arguments))
        self.shape: Shape = self._axes[0].shape

    def offsets(self, operand: Operand, key: Key) -> Array:
        """Where the elements under `key` lie in the storage of an operand shaped like `input`."""
        offsets = np.asarray(operand.offset)
        strides = operand.layout.strides or (0,)
        for axis, extent, stride in zip(self._axes, self._extents, strides, strict=True):
            at = unexpanded(axis[key]).astype(np.int64)
            offsets = offsets + np.where(at < 0, at + extent, at) * stride
        return np.broadcast_to(offsets, self._axes[0][key].shape)


def _replacing(extents: Shape, first: int, indices: list[Array]) -> list[Array]:
    """The indices stand in for the axes from `first` on; the other axes are taken whole."""
    after = extents[first + len(indices) :]
    rank = max(index.ndim for index in indices)
    grid = np.indices((*extents[:first], *[1] * rank, *after), sparse=True)
    middle = [index[(..., *[None] * len(after))] for index in indices]
    return [*grid[:first], *middle, *grid[first + rank :]]


def _slices(extents: Shape, arguments: Arguments) -> list[Array]:
    index = np.atleast_1d(arguments["index"].view)
    return _replacing(extents, arguments["dim"] % len(extents), [index])


def _rows(extents: Shape, arguments: Arguments) -> list[Array]:
    return _replacing(extents, 0, [arguments["index"].view])


def _leading_axes(extents: Shape, arguments: Arguments) -> list[Array]:
    given = {at: index.view for at, index in enumerate(arguments["indices"]) if index is not None}
    if max(given) - min(given) < len(given):
        return _replacing(extents, min(given), list(given.values()))
    # Indices with a whole axis between them put their own axes first.
    order = [*given, *(axis for axis in range(len(extents)) if axis not in given)]
    moved = _replacing(tuple(extents[axis] for axis in order), 0, list(given.values()))
    return [moved[order.index(axis)] for axis in range(len(extents))]


def _elements(extents: Shape, arguments: Arguments) -> list[Array]:
    index = np.atleast_1d(arguments["index"].view)
    if index.size == 0:
        return [index] * len(extents)
    grid: list[Array] = list(np.indices(index.shape, sparse=True))
    grid[arguments["dim"]] = index
    return grid


def _row_major(extents: Shape, arguments: Arguments) -> list[Array]:
    # Floor division also wraps a negative position.
    rest, axes = arguments["index"].view.astype(np.int64), []
    for extent in reversed(extents):
        rest, position = np.divmod(rest, max(extent, 1))
        axes.append(np.asarray(position))
    return axes[::-1]


_RULES: dict[Picks | None, Callable[[Shape, Arguments], list[Array]]] = {
    "slices": _slices,
    "rows": _rows,
    "elements": _elements,
    "flat": _row_major,
    "leading": _leading_axes,
}
