"""The bytes that one operand of a pass touches, given the values of its indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np
from torch import Tensor

from runners.kernels.storage import Storage, storage_of
from runners.ops.byteset import EMPTY, Axis, Box, ByteSet, Offsets, Runs, spread
from runners.ops.layout import Shape
from runners.ops.program import Access, Lookup


@dataclass(frozen=True, eq=False)
class Reach:
    """Point `p` of `shape` touches `itemsize` bytes at `start + sum(p * strides) + jumps[p]`."""

    storage: Storage
    start: int
    itemsize: int
    shape: Shape
    strides: Shape
    jumps: Offsets
    """What the indices add. Its extent is 1 on every axis along which no index changes."""
    indexed: tuple[Axis, ...] = ()
    """The axes of the tensor that the indices choose along."""

    @classmethod
    def whole(cls, tensor: Tensor) -> Self:
        return cls.strided(tensor, tuple(tensor.shape), tensor.stride())

    @classmethod
    def strided(cls, tensor: Tensor, shape: Shape, strides: Shape, offset: int = 0) -> Self:
        size = tensor.element_size()
        start = (int(tensor.storage_offset()) + offset) * size
        still = np.zeros((1,) * len(shape), np.int64)
        return cls(storage_of(tensor), start, size, shape, tuple(s * size for s in strides), still)

    @classmethod
    def of_access(cls, access: Access, shape: Shape, slots: Sequence[Tensor]) -> Self:
        plain = cls.strided(slots[access.slot], shape, access.strides, access.offset)
        jumps, indexed = plain.jumps, []
        for lookup in access.lookups:
            position = _positions(lookup, shape, slots[lookup.slot])
            for extent, stride in reversed(lookup.digits):
                # The remainder also wraps a negative index.
                position, digit = np.divmod(position, extent)
                jumps = jumps + digit * (stride * plain.itemsize)
                indexed.append((extent, stride * plain.itemsize))
        return replace(plain, jumps=np.asarray(jumps), indexed=tuple(indexed))

    @property
    def nbytes(self) -> int:
        """Counts an element again for each point that touches it."""
        return prod(self.shape) * self.itemsize

    @cached_property
    def touched(self) -> ByteSet:
        if 0 in self.shape:
            return EMPTY
        axes = list(zip(self.shape, self.strides, strict=True))
        plain = [axis for axis, n in enumerate(self.jumps.shape) if n == 1]
        row = Box.of(self.start, self.itemsize, (axes[axis] for axis in plain))
        hull = Box.of(self.start, self.itemsize, [*axes, *self.indexed])
        ordered = np.sort(self._offsets(without=plain))
        shifts = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        moving = (extent for extent, stride in [*axes, *self.indexed] if stride)
        if hull.nested and (not self.indexed or hull.size == self.itemsize * prod(moving)):
            return ByteSet(shifts.size * row.size, hull, self.itemsize, lambda: row.runs(shifts))
        return ByteSet.listed(row.runs(shifts), self.itemsize)

    def touched_for(self, target: "Reach", wanted: ByteSet) -> ByteSet:
        """What this operand touches at the points where `target` touches a part of `wanted`."""

        def runs() -> Runs:
            axis = target._row_axis()
            if axis is not None and self.jumps.shape[axis] > 1:
                axis = None
            without = [] if axis is None else [axis]
            length, stride = (1, 0) if axis is None else (self.shape[axis], self.strides[axis])
            rows = target._offsets(without) + target.start
            row, parts = Runs(rows, rows + length * target.itemsize).within(wanted.runs)
            first = (parts.starts - rows[row]) // target.itemsize
            count = -((rows[row] - parts.ends) // target.itemsize) - first
            starts = self._offsets(without)[row] + self.start + first * stride
            if stride <= self.itemsize:
                return Runs(starts, starts + (count - 1) * stride + self.itemsize).merged()
            part, nth = spread(count)
            starts = starts[part] + nth * stride
            return Runs(starts, starts + self.itemsize).merged()

        if self._one_to_one() and target._one_to_one() and wanted.grain == target.itemsize:
            size = wanted.size // target.itemsize * self.itemsize
            return ByteSet(size, self.touched.hull, self.itemsize, runs)
        return ByteSet.listed(runs(), self.itemsize)

    def _one_to_one(self) -> bool:
        return self.touched.size == self.nbytes

    def _row_axis(self) -> int | None:
        """An axis along which this operand walks through adjacent elements."""
        for axis, stride in enumerate(self.strides):
            if stride == self.itemsize and self.jumps.shape[axis] == 1 < self.shape[axis]:
                return axis
        return None

    def _offsets(self, without: Sequence[int]) -> Offsets:
        """The offset from `start` of each point that is at 0 on the axes `without`."""
        offsets = self.jumps
        for axis, (extent, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            if axis not in without:
                trailing = (1,) * (len(self.shape) - axis - 1)
                offsets = offsets + (np.arange(extent) * stride).reshape(extent, *trailing)
        return offsets.ravel()


def _positions(lookup: Lookup, shape: Shape, index: Tensor) -> Offsets:
    distinct = [n if stride else 1 for n, stride in zip(shape, lookup.strides, strict=True)]
    values = index.as_strided(distinct, lookup.strides, index.storage_offset() + lookup.offset)
    return values.numpy(force=True).astype(np.int64, copy=False)
