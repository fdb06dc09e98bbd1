"""What every byte of the shared pages holds before a call, and how to put it back."""

import ctypes
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np

from runners.worker.arena import GUARD, Pages, allotments, arena_bytes, arguments_with
from runners.worker.case import Case
from runners.worker.checking import values
from runners.worker.checking.arrays import DIGITS, HALVES, Array, Stored, storage_dtype
from runners.worker.checking.patterns import index_storages
from runners.worker.checking.reference import Reference, WriteReference, reduction, reference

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

    def _tiles(self) -> Iterator[tuple[Array, Array]]:
        for start in range(0, len(self.memory), len(self.block)):
            tile = self.memory[start : start + len(self.block)]
            yield tile, self.block[: len(tile)]

    def fill(self) -> None:
        for tile, block in self._tiles():
            tile[:] = block

    def intact(self) -> bool:
        return all(same_bits(tile, block) for tile, block in self._tiles())


class Contents:
    """One filling of a case. Turn 0 is checked and then timed; turn 1 is checked afterwards."""

    def __init__(self, case: Case, pages: Pages, seed: int, turn: int) -> None:
        self._case, self._turn = case, turn
        self._rng = np.random.default_rng([seed % (1 << 64), turn])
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
        for name, block in index_storages(case, self._rng, turn).items():
            self._fill(name, block)
        self.reference: Reference | None = None
        if case.op != "region":
            self.reference = reference(case, arguments_with(case, self.stored.get), self._original)
        for name, period in zip(self.stored, cycle(PERIODS)):
            if name not in self.tiled:
                self._fill(name, self._block(name, min(period, len(self.stored[name].storage))))
        for _, guard in self.guards:
            guard.fill()

    def _fill(self, name: str, block: Array) -> None:
        self.tiled[name] = Tiled(self.stored[name].storage, block)
        self.tiled[name].fill()

    def _original(self, offsets: Array) -> Array:
        block = self.tiled["input"].block
        return np.asarray(block[offsets % len(block)])

    def _block(self, name: str, count: int) -> Array:
        dtype, rng = self.stored[name].operand.layout.dtype, self._rng
        reduce = reduction(self._case)
        if name == "out":
            return POISON.view(storage_dtype(dtype))
        if reduce == "prod" and name == "source":
            if self._turn:
                return values.telling_factors(dtype, count, self._most_updates(), rng)
            return values.units(dtype, count, rng)
        if reduce not in ("sum", "mean"):
            return values.ordinary(dtype, count, rng)
        if self._turn and name == "source" and dtype in HALVES:
            most = self._most_updates()
            if (most + 1) * values.SMALLEST_AMPLITUDE > 1 << DIGITS[dtype]:
                return values.sparse_addends(dtype, count, most, rng)
        return values.addends(dtype, count, self._index_count(), rng)

    def _most_updates(self) -> int:
        assert isinstance(self.reference, WriteReference)
        return int(self.reference.counts().max())

    def _index_count(self) -> int:
        """A bound on `_most_updates` that costs nothing."""
        shapes = [s.operand.layout.shape for s in self.stored.values() if s.operand.indices]
        shape, dim = np.broadcast_shapes(*shapes), self._case.arguments.get("dim")
        return shape[dim] if isinstance(dim, int) and len(shape) > 1 else int(np.prod(shape))
