"""What every byte of the shared pages holds before a call, and how to put it back."""

from collections.abc import Iterator
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np

from runners.ops import OPS
from runners.ops.layout import DTYPES
from runners.worker.arena import GUARD, Pages, allotments, arena_bytes, arguments_with
from runners.worker.case import reduction
from runners.worker.checking import changes, values
from runners.worker.checking.arrays import (
    DIGITS,
    HALVES,
    Array,
    Stored,
    in_parts,
    is_inexact,
    least_normal,
    narrow,
    same_bits,
    storage_dtype,
    widen,
)
from runners.worker.checking.folds import FoldReference, ReductionReference
from runners.worker.checking.patterns import index_storages
from runners.worker.checking.reference import Reference, WriteReference, reference
from runners.worker.protocol import Fill

POISON = np.full(1 << 17, 0x7FFB, np.uint16)
"""A quiet NaN in every float dtype, and an integer beyond any that the data lead to."""

PERIODS = (32749, 32719, 32717, 32713, 32707, 32693)
"""Lengths of the random blocks that tile the storages. Primes, so that no stride lands on equal
values, and small, so that a block stays in L2 while it is copied or compared."""

FEW_TERMS = 16
"""In a long sum of so few among zeros, the rounding hides no term's last bits."""


class Tiled(NamedTuple):
    """Memory that holds one block over and over, so that it needs no copy to be compared."""

    memory: Array
    block: Array

    def _tiles(self, starts: range) -> Iterator[tuple[Array, Array]]:
        for start in starts:
            tile = self.memory[start : start + len(self.block)]
            yield tile, self.block[: len(tile)]

    def fill(self) -> None:
        def part(starts: range) -> None:
            for tile, block in self._tiles(starts):
                tile[:] = block

        in_parts(part, range(0, len(self.memory), len(self.block)))

    def intact(self) -> bool:
        def part(starts: range) -> bool:
            return all(same_bits(tile, block) for tile, block in self._tiles(starts))

        return all(in_parts(part, range(0, len(self.memory), len(self.block))))

    def at(self, offsets: Array) -> Array:
        return np.asarray(self.block[offsets % len(self.block)])


class Contents:
    """One filling of a case."""

    def __init__(self, fill: Fill, pages: Pages, seed: int, infinities: bool = False) -> None:
        """A region gets `infinities` only if what they lead to does not depend on its spelling."""
        case = self._case = fill.case
        self._infinities = infinities
        self._filling, self._turn = fill.filling, fill.turn
        self._family = OPS[case.op].family if case.op in OPS else None
        self._rng = np.random.default_rng([seed % (1 << 64), fill.turn])
        raw = np.frombuffer(pages.mapped(arena_bytes(case)), np.uint8)
        self.guards: list[tuple[str, Tiled]] = []
        self.stored: dict[str, Stored] = {}
        for name, allotment in allotments(case).items():
            storage = raw[allotment.start : allotment.end].view(
                storage_dtype(allotment.operand.layout.dtype)
            )
            self.stored[name] = Stored(storage, allotment.operand)
            # A gap belongs half to the storage before it and half to the one after.
            for start, end in (
                (allotment.start - GUARD // 2, allotment.start),
                (allotment.end, allotment.guard_end - GUARD // 2),
            ):
                self.guards.append((name, Tiled(raw[start:end], POISON.view(np.uint8))))
        self.tiled: dict[str, Tiled] = {}
        for name, block in index_storages(case, self._rng, fill.turn).items():
            self._fill(name, block)
        for name, period in zip(self.stored, cycle(PERIODS)):
            if name not in self.tiled:
                self._fill(name, self._block(name, min(period, len(self.stored[name].storage))))
        for _, guard in self.guards:
            guard.fill()

    def _fill(self, name: str, block: Array) -> None:
        self.tiled[name] = Tiled(self.stored[name].storage, block)
        self.tiled[name].fill()

    def reference(self) -> Reference:
        """For the operands as they are now."""
        arguments = arguments_with(self._case, self.stored.get)
        given = any(each.operand.values for each in self.stored.values())
        whole = self._filling in ("timed", "exact") and not given
        return reference(self._case, arguments, self._original, whole)

    def _original(self, offsets: Array) -> Array:
        if "out" in self.stored:
            return np.asarray(self.stored["input"].storage[offsets])
        return self.tiled[OPS[self._case.op].target].at(offsets)

    def wrap(self, name: str, extent: int) -> None:
        """Counts half of an operand's indices from the end, or all if they are in order."""
        block, indices = self.tiled[name].block, self.stored[name].operand.indices
        if extent <= np.iinfo(block.dtype).max and indices is not None:
            share = 1 if indices.pattern in ("sorted", "sequential") else 0.5
            draws = self._rng.random(len(block))
            block[(block >= 0) & (draws <= max(share, draws.min()))] -= extent
            self.tiled[name].fill()

    def _block(self, name: str, count: int) -> Array:
        operand, rng, filling = self.stored[name].operand, self._rng, self._filling
        dtype, reduce = operand.layout.dtype, reduction(self._case)
        if name == "out":
            return POISON.view(storage_dtype(dtype))
        if operand.file:
            return values.from_file(operand, self._turn)
        if operand.values and operand.values.range:
            return values.within(dtype, count, *operand.values.range, rng)
        if dtype == "bool":
            # Where one value decides a row, about half of the rows have it.
            rare = 0.7 / self._most_updates if reduce and self._is_term(name) else 0.5
            rare = 0.5 if reduce == "sum" and self._family == "reduction" else rare
            return np.asarray((rng.random(count) < rare) ^ (reduce in ("prod", "amin")))
        wraps = not is_inexact(dtype) and self._family == "write" and reduce in ("sum", "mean")
        if filling in ("timed", "exact") or wraps:
            return self._exact_block(name, dtype, count)
        if filling == "sparse":
            return values.sprinkled(values.ordinary(dtype, count, rng), dtype, [0], 0.9, rng)
        if filling == "small" and name != "weights":
            # In a region, squares near the usual epsilons. In a sum, subnormals.
            scale = least_normal(dtype) / 4 if reduce else 2**-10
            return values.wide(dtype, count, rng, scale=scale)
        octaves = self._most_updates**-0.5 if reduce == "prod" else 7 if filling == "large" else 2
        block = values.wide(dtype, count, rng, octaves)
        if filling == "special":
            block = self._with_specials(block, dtype)
            return self._with_masked_row(block) if reduce in ("amax", "amin") else block
        is_sum = self._family != "write" and reduce in ("sum", "mean") and self._is_term(name)
        if is_sum and is_inexact(dtype) and dtype not in HALVES:
            return values.thinned(block, FEW_TERMS / min(self._most_updates, count), rng)
        return block

    def _with_specials(self, block: Array, dtype: str) -> Array:
        reduce, rng = reduction(self._case), self._rng
        if self._family is None:
            odd = [np.nan, np.inf, -np.inf] if self._infinities else [np.nan]
            return values.sprinkled(block, dtype, odd, 1 / 4096, rng)
        if self._family == "elementwise" and not is_inexact(dtype):
            return values.thinned(block, 15 / 16, rng)
        share = 0.25 / (self._most_updates if reduce else 1)
        block = values.sprinkled(block, dtype, values.specials(dtype, reduce), share, rng)
        if self._family == "elementwise" and dtype == "f32":
            nans = np.flatnonzero(np.isnan(block))[1:]
            block[nans] = rng.choice(values.ODD_NANS, len(nans))
        return block

    def _with_masked_row(self, block: Array) -> Array:
        """One row is all -inf (inf for `amin`), which shows a fold that starts from a number."""
        if self._family != "reduction":
            return block
        rows, operand = self.reference(), self.stored["input"].operand
        assert isinstance(rows, ReductionReference)
        shape, strides, dtype = operand.layout.shape, operand.layout.strides, operand.layout.dtype
        kept = [axis for axis in range(len(shape)) if axis not in rows.axes]
        several = operand.layout.numel and any(shape[axis] > 1 and strides[axis] for axis in kept)
        if not (several and rows.axes and is_inexact(dtype)):
            return block
        whole = Stored(np.resize(block, operand.elements), operand)
        masked = narrow(np.array([-np.inf if self._case.op == "amax" else np.inf]), dtype)[0]
        for place in np.ndindex(*(n if axis in kept else 1 for axis, n in enumerate(shape))):
            row = whole.view[
                tuple(at if axis in kept else slice(None) for axis, at in enumerate(place))
            ]
            if np.isfinite(widen(row, dtype)).all():  # another may hold the only NaN
                row[...] = masked
                break
        return whole.storage

    def _is_term(self, name: str) -> bool:
        return name == ("source" if self._family == "write" else "input")

    def _exact_block(self, name: str, dtype: str, count: int) -> Array:
        reduce, rng, timed = reduction(self._case), self._rng, self._filling == "timed"
        if reduce == "prod" and self._is_term(name):
            if timed:
                return values.units(dtype, count, rng)
            return values.telling_factors(dtype, count, self._most_updates, rng)
        if reduce not in ("sum", "mean"):
            block = values.ordinary(dtype, count, rng)
            if self._case.op in ("sqrt", "rsqrt") and DTYPES[dtype].kind != "complex":
                return narrow(abs(widen(block, dtype)), dtype)
            return self._with_extremes(block) if reduce and not timed else block
        if name == "weights":
            return values.addends(dtype, count, 1 << DIGITS[dtype], rng)
        if not timed and self._is_term(name) and dtype in HALVES:
            most = self._most_updates * self._largest_weight**2
            if (most + 1) * values.SMALLEST_AMPLITUDE > 1 << DIGITS[dtype]:
                return values.sparse_addends(dtype, count, most, rng)
        most = self._index_count() if self._family == "write" else self._most_updates
        return values.addends(dtype, count, most * self._largest_weight, rng)

    @property
    def _largest_weight(self) -> int:
        return values.SMALLEST_AMPLITUDE if "weights" in self.stored else 1

    def _with_extremes(self, block: Array) -> Array:
        """A whole storage in which one element decides each row, often its first or its last.

        A long row of tiles would have its extreme many times over.
        """
        rows, operand = self.reference(), self.stored["input"].operand
        if not isinstance(rows, ReductionReference) or not operand.layout.numel:
            return block
        whole = Stored(np.resize(block, operand.elements), operand)
        view = np.atleast_1d(whole.view)
        kept = [1 if axis in rows.axes else extent for axis, extent in enumerate(view.shape)]
        points = list(np.indices(kept, sparse=True))
        place = self._rng.choice(3, kept)
        place.flat[-1] = 0
        for axis in rows.axes:
            extent = view.shape[axis]
            points[axis] = np.choose(place, [extent - 1, 0, self._rng.integers(extent, size=kept)])
        sizes = abs(widen(view[tuple(points)], whole.dtype).astype(float)) * changes.STRIKING
        view[tuple(points)] = narrow(sizes if self._case.op == "amax" else -sizes, whole.dtype)
        return whole.storage

    @cached_property
    def _most_updates(self) -> int:
        written = self.reference()
        assert isinstance(written, WriteReference | FoldReference)
        return max(written.most_updates(), 1)

    def _index_count(self) -> int:
        """A bound on `_most_updates` that costs nothing."""
        shapes = [s.operand.layout.shape for s in self.stored.values() if s.operand.indices]
        shape, dim = np.broadcast_shapes(*shapes), self._case.arguments.get("dim")
        return shape[dim] if isinstance(dim, int) and len(shape) > 1 else int(np.prod(shape))
