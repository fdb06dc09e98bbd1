"""What each op must produce, worked out in NumPy from offsets.

A reference writes one legal outcome, with which a backend's is compared bit for bit. Only the
elements that differ come back to `legality`, which knows what else is legal.
"""

from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import Any

import numpy as np

from runners.ops import OPS
from runners.ops.layout import DTYPES
from runners.ops.op import Arguments
from runners.worker.case import Case, reduction
from runners.worker.checking.arrays import (
    DIGITS,
    HALVES,
    ROUNDINGS,
    UFUNCS,
    Array,
    Key,
    Legality,
    Stored,
    alike,
    assign,
    blocks,
    exactly,
    is_inexact,
    narrow,
    widen,
)
from runners.worker.checking.coordinates import Coordinates
from runners.worker.checking.elementwise import ElementwiseReference
from runners.worker.checking.folds import BagReference, FoldReference, ReductionReference


class ReadReference:
    def __init__(self, case: Case, arguments: Arguments) -> None:
        self._input: Stored = arguments["input"]
        self.coordinates = Coordinates(OPS[case.op].picks, arguments)

    def write(self, target: Stored, keys: Sequence[Key]) -> None:
        storage, operand = self._input
        assign(target, keys, lambda key: storage[self.coordinates.offsets(operand, key)])

    def legality(self, offsets: Array, device: str) -> Legality:
        return exactly


class WriteReference:
    """A write or a combination at indices. `original` gives `input`'s elements before the op."""

    def __init__(
        self, case: Case, arguments: Arguments, original: Callable[[Array], Array], whole: bool
    ) -> None:
        self._whole = whole
        self._dtype: str = arguments["input"].dtype
        self._original = original
        self._input: Stored = arguments["input"]
        self._target: Stored = arguments[OPS[case.op].target]
        self.coordinates = Coordinates(OPS[case.op].picks, arguments)
        self._reduce = reduction(case)
        self._include_self = bool(arguments.get("include_self", True))
        shape, source = self.coordinates.shape, arguments["source"].view
        if 0 in shape:
            source = np.empty(shape, source.dtype)
        elif OPS[case.op].picks == "elements":
            source = np.atleast_1d(source)[tuple(map(slice, shape))]
        self._source = np.broadcast_to(source, shape)

    def _updates(self) -> Iterator[tuple[Key, Array, Array]]:
        for key in blocks(self.coordinates.shape):
            offsets = self.coordinates.offsets(self._target.operand, key)
            yield key, offsets.ravel(), self._source[key].ravel()

    def counts(self) -> Array:
        """How many updates reach each element of the target's storage."""
        counts = np.zeros(len(self._target.storage), np.int32)
        for _, offsets, _ in self._updates():
            np.add.at(counts, offsets, np.int32(1))
        return counts

    def most_updates(self) -> int:
        """The most that reach one element."""
        return int(self.counts().max())

    def write(self, target: Stored, keys: Sequence[Key]) -> None:
        if self._target is not self._input:
            assign(target, keys, self._input.view.__getitem__)
        if self._reduce is None or not self._include_self:
            # For amax and amin, any one of the updates serves as the identity.
            identity = {"sum": 0, "mean": 0, "prod": 1}.get(self._reduce or "")
            start = None if identity is None else narrow(np.asarray(identity), self._dtype)
            for _, offsets, values in self._updates():
                target.storage[offsets] = values if start is None else start
        if self._reduce is not None:
            self._combine(target.storage, UFUNCS[self._reduce])

    def _combine(self, storage: Array, ufunc: Any) -> None:
        dtype, totals = self._dtype, storage
        if dtype in HALVES or self._reduce == "mean":
            totals = np.zeros(len(storage), widen(storage[:0], dtype).dtype)
            for _, offsets, _ in self._updates():
                totals[offsets] = widen(storage[offsets], dtype)
        for _, offsets, values in self._updates():
            ufunc.at(totals, offsets, widen(values, dtype))
        if totals is storage:
            return
        counts = self.counts() if self._reduce == "mean" else None
        divide = np.divide if is_inexact(dtype) else np.floor_divide
        for _, offsets, _ in self._updates():
            values = totals[offsets]
            if counts is not None:
                values = divide(values, counts[offsets] + self._include_self)
            storage[offsets] = narrow(values, dtype)

    def legality(self, offsets: Array, device: str) -> Legality:
        """`offsets` ascend."""
        if self._reduce is None:
            updates = list(self._reaching(offsets))

            def any_candidate(got: Array, expected: Array) -> Array:
                legal = exactly(got, expected)
                for slots, values, _ in updates:
                    legal[slots[exactly(values, got[slots])]] = True
                return legal

            return any_candidate
        if self._reduce in ("sum", "mean") and is_inexact(self._dtype):
            total, bound = self._totals(offsets)
            return lambda got, expected: (got == expected) | (abs(got - total) <= bound)
        if self._reduce == "prod" and is_inexact(self._dtype) and not self._whole:
            share = np.expm1(ROUNDINGS * 2.0 ** -DIGITS[self._dtype] * self.counts()[offsets])
            return lambda got, expected: (
                alike(got, expected, signed=False) | (abs(got - expected) <= share * abs(expected))
            )
        return lambda got, expected: alike(got, expected, signed=False)

    def _reaching(self, offsets: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For the updates to any of `offsets`: which one, the value, and what `input` had there."""
        wanted = np.zeros(len(self._target.storage), bool)
        wanted[offsets] = True
        for key, reached, values in self._updates():
            if (hit := wanted[reached]).any():
                before = self.coordinates.offsets(self._input.operand, key).ravel()[hit]
                yield (
                    np.searchsorted(offsets, reached[hit]),
                    widen(values[hit], self._dtype),
                    widen(self._original(before), self._dtype),
                )

    def _totals(self, offsets: Array) -> tuple[Array, Array]:
        """The exact result at each offset, and how far rounding may take it."""
        is_complex = DTYPES[self._dtype].kind == "complex"
        total, before = np.zeros((2, len(offsets)), complex if is_complex else float)
        magnitude, count = np.zeros((2, len(offsets)))
        for slots, values, originals in self._reaching(offsets):
            np.add.at(total, slots, values.astype(total.dtype))
            np.add.at(magnitude, slots, abs(values).astype(np.float64))
            np.add.at(count, slots, 1.0)
            before[slots] = originals
        updated = count > 0
        if self._include_self:
            total, magnitude, count = total + before, magnitude + abs(before), count + 1
        # While every partial sum of integers fits the mantissa, every order of addition is
        # exact. Otherwise each addition may round once.
        unit = 2.0 ** -DIGITS[self._dtype]
        bound = np.where(self._whole & (magnitude * unit <= 1), 0, count * unit * magnitude)
        if self._reduce == "mean":
            total, bound = total / count, bound / count + ROUNDINGS * unit * abs(total / count)
            # PyTorch counts in the dtype itself, where 256 + 1 is 256 in bf16.
            bound += np.where(count * unit <= 1, 0, unit * magnitude)
        return total, np.where(updated, bound, -inf)


Reference = ElementwiseReference | FoldReference | ReadReference | WriteReference


def reference(
    case: Case, arguments: Arguments, original: Callable[[Array], Array], whole: bool
) -> Reference:
    """`original` gives elements of the first operand before the op. `whole` is as for a fold."""
    match OPS[case.op].family:
        case "elementwise":
            return ElementwiseReference(case, arguments, original)
        case "reduction":
            return ReductionReference(case, arguments, whole)
        case "bag":
            return BagReference(case, arguments, whole)
        case "read":
            return ReadReference(case, arguments)
    return WriteReference(case, arguments, original, whole)
