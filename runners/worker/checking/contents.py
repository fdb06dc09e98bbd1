"""What every byte of the shared pages holds before a call, and how to put it back."""

import ctypes
from collections.abc import Iterator
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np

from runners.ops.layout import DTYPES
from runners.worker.arena import GUARD, Pages, allotments, arena_bytes, arguments_with
from runners.worker.checking import values
from runners.worker.checking.arrays import DIGITS, HALVES, Array, Stored, in_parts, storage_dtype
from runners.worker.checking.patterns import index_storages
from runners.worker.checking.reference import Reference, WriteReference, reduction, reference
from runners.worker.protocol import Fill

POISON = np.full(1 << 17, 0x7FFB, np.uint16)
"""A quiet NaN in every float dtype, and an integer beyond any that the data lead to."""

PERIODS = (32749, 32719, 32717, 32713, 32707, 32693)
"""Lengths of the random blocks that tile the storages. Primes, so that no stride lands on equal
values, and small, so that a block stays in L2 while it is copied or compared."""

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def same_bits(first: Array, second: Array) -> bool:
    """For contiguous arrays of one size. NumPy's `==` would also write a mask, and refuse NaNs."""
    return not _memcmp(first.ctypes.data, second.ctypes.data, first.nbytes)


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
        self._filling = fill.filling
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
                self.guards.append((name, Tiled(raw[start:end].view(np.uint16), POISON)))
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
        return reference(self._case, arguments, self._original)

    def _original(self, offsets: Array) -> Array:
        if "out" in self.stored:
            return np.asarray(self.stored["input"].storage[offsets])
        return self.tiled["input"].at(offsets)

    def wrap(self, name: str, extent: int) -> None:
        """Counts half of an operand's indices from the end, or all if they are in order."""
        block, indices = self.tiled[name].block, self.stored[name].operand.indices
        if extent <= np.iinfo(block.dtype).max and indices is not None:
            share = 1 if indices.pattern in ("sorted", "sequential") else 0.5
            draws = self._rng.random(len(block))
            block[(block >= 0) & (draws <= max(share, draws.min()))] -= extent
            self.tiled[name].fill()

    def _block(self, name: str, count: int) -> Array:
        dtype, rng, filling = self.stored[name].operand.layout.dtype, self._rng, self._filling
        reduce, is_float = reduction(self._case), DTYPES[dtype].kind != "int"
        if name == "out":
            return POISON.view(storage_dtype(dtype))
        if filling in ("timed", "exact") or (not is_float and reduce in ("sum", "mean")):
            return self._exact_block(name, dtype, count)
        if filling == "sparse":
            return values.sprinkled(values.ordinary(dtype, count, rng), dtype, [0], 0.9, rng)
        if filling == "small":
            # In a region, squares near the usual epsilons. In a sum, subnormals.
            scale = values.least_normal(dtype) / 4 if reduce else 2**-10
            return values.wide(dtype, count, rng, scale=scale)
        octaves = self._most_updates**-0.5 if reduce == "prod" else 7 if filling == "large" else 2
        block = values.wide(dtype, count, rng, octaves)
        if filling != "special":
            return block
        if self._case.op == "region":
            odd = [np.nan, np.inf, -np.inf] if self._infinities else [np.nan]
            return values.sprinkled(block, dtype, odd, 1 / 4096, rng)
        share = 0.25 / (self._most_updates if reduce else 1)
        return values.sprinkled(block, dtype, values.specials(dtype, reduce), share, rng)

    def _exact_block(self, name: str, dtype: str, count: int) -> Array:
        reduce, rng, timed = reduction(self._case), self._rng, self._filling == "timed"
        if reduce == "prod" and name == "source":
            if timed:
                return values.units(dtype, count, rng)
            return values.telling_factors(dtype, count, self._most_updates, rng)
        if reduce not in ("sum", "mean"):
            return values.ordinary(dtype, count, rng)
        if not timed and name == "source" and dtype in HALVES:
            most = self._most_updates
            if (most + 1) * values.SMALLEST_AMPLITUDE > 1 << DIGITS[dtype]:
                return values.sparse_addends(dtype, count, most, rng)
        return values.addends(dtype, count, self._index_count(), rng)

    @cached_property
    def _most_updates(self) -> int:
        written = self.reference()
        assert isinstance(written, WriteReference)
        return max(written.most_updates(), 1)

    def _index_count(self) -> int:
        """A bound on `_most_updates` that costs nothing."""
        shapes = [s.operand.layout.shape for s in self.stored.values() if s.operand.indices]
        shape, dim = np.broadcast_shapes(*shapes), self._case.arguments.get("dim")
        return shape[dim] if isinstance(dim, int) and len(shape) > 1 else int(np.prod(shape))
