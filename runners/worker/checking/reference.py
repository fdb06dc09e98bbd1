"""What each op must produce, worked out in NumPy from offsets.

A reference writes one legal outcome, with which a backend's is compared bit for bit. Only the
elements that differ come back to `excuses`, which knows what else is legal.
"""

from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import Any

import numpy as np

from runners.ops import OPS
from runners.ops.layout import DTYPES
from runners.ops.op import Arguments
from runners.worker.case import Case
from runners.worker.checking.arrays import DIGITS, HALVES, Array, Key, Stored, blocks, narrow, widen
from runners.worker.checking.coordinates import Coordinates

ROUNDINGS = 4
"""Rounding errors allowed to a complex product or a quotient. The textbook complex product is
within sqrt(5) of them, and a product with a reciprocal within 2."""

ELEMENTWISE: dict[str, Callable[..., Array]] = {"mul": np.multiply}

_UFUNCS: dict[str, Any] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}


class ElementwiseReference:
    def __init__(self, case: Case, arguments: Arguments) -> None:
        self._dtype, self._function = case.dtype, ELEMENTWISE[case.op]
        views = (arguments[name].view for name in OPS[case.op].having("data"))
        self._inputs = np.broadcast_arrays(*views)

    def write(self, target: Stored, keys: Iterable[Key]) -> None:
        view = target.view
        for key in keys:
            inputs = (widen(each[key], self._dtype) for each in self._inputs)
            view[key] = narrow(self._function(*inputs), self._dtype)

    def excuses(self, offsets: Array, got: Array, expected: Array) -> Array:
        """A real product is rounded once, so only a complex one has any leeway."""
        leeway = ROUNDINGS * 2.0 ** -DIGITS[self._dtype] * np.iscomplexobj(got)
        return np.asarray(abs(got - expected) < leeway * abs(expected))


class ReadReference:
    def __init__(self, case: Case, arguments: Arguments) -> None:
        self._input: Stored = arguments["input"]
        self._coordinates = Coordinates(OPS[case.op].picks, arguments)

    def write(self, target: Stored, keys: Iterable[Key]) -> None:
        view = target.view
        for key in keys:
            values = self._input.storage[self._coordinates.offsets(self._input.operand, key)]
            view[key] = values if view.ndim else values.reshape(())

    def excuses(self, offsets: Array, got: Array, expected: Array) -> Array:
        return np.zeros(len(offsets), bool)


class WriteReference:
    """A write or a combination at indices. `original` gives `input`'s elements before the op."""

    def __init__(
        self, case: Case, arguments: Arguments, original: Callable[[Array], Array]
    ) -> None:
        self._dtype = case.dtype
        self._original = original
        self._input: Stored = arguments["input"]
        self._target: Stored = arguments[OPS[case.op].target]
        self._coordinates = Coordinates(OPS[case.op].picks, arguments)
        self._reduce = reduction(case)
        self._include_self = bool(arguments.get("include_self", True))
        shape, source = self._coordinates.shape, arguments["source"].view
        if 0 in shape:
            source = np.empty(shape, source.dtype)
        elif OPS[case.op].picks == "elements":
            source = np.atleast_1d(source)[tuple(map(slice, shape))]
        self._source = np.broadcast_to(source, shape)

    def _updates(self) -> Iterator[tuple[Key, Array, Array]]:
        for key in blocks(self._coordinates.shape):
            offsets = self._coordinates.offsets(self._target.operand, key)
            yield key, offsets.ravel(), self._source[key].ravel()

    def counts(self) -> Array:
        """How many updates reach each element of the target's storage."""
        counts = np.zeros(len(self._target.storage), np.int32)
        for _, offsets, _ in self._updates():
            np.add.at(counts, offsets, np.int32(1))
        return counts

    def write(self, target: Stored, keys: Iterable[Key]) -> None:
        if self._target is not self._input:
            view, input = target.view, self._input.view
            for key in keys:
                view[key] = input[key]
        if self._reduce is None or not self._include_self:
            # For amax and amin, any one of the updates serves as the identity.
            identity = {"sum": 0, "mean": 0, "prod": 1}.get(self._reduce or "")
            start = None if identity is None else narrow(np.asarray(identity), self._dtype)
            for _, offsets, values in self._updates():
                target.storage[offsets] = values if start is None else start
        if self._reduce is not None:
            self._combine(target.storage, _UFUNCS[self._reduce])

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
        divide = np.floor_divide if DTYPES[dtype].kind == "int" else np.divide
        for _, offsets, _ in self._updates():
            values = totals[offsets]
            if counts is not None:
                values = divide(values, counts[offsets] + self._include_self)
            storage[offsets] = narrow(values, dtype)

    def excuses(self, offsets: Array, got: Array, expected: Array) -> Array:
        """`offsets` ascend. Products are exact on the checker's data, as are amax and amin."""
        legal = np.zeros(len(offsets), bool)
        if self._reduce is None:
            for slots, values, _ in self._reaching(offsets):
                legal[slots[values == got[slots]]] = True
        elif self._reduce in ("sum", "mean") and DTYPES[self._dtype].kind != "int":
            legal = self._within_rounding(offsets, got)
        return legal

    def _reaching(self, offsets: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For the updates to any of `offsets`: which one, the value, and what `input` had there."""
        wanted = np.zeros(len(self._target.storage), bool)
        wanted[offsets] = True
        for key, reached, values in self._updates():
            if (hit := wanted[reached]).any():
                before = self._coordinates.offsets(self._input.operand, key).ravel()[hit]
                yield (
                    np.searchsorted(offsets, reached[hit]),
                    widen(values[hit], self._dtype),
                    widen(self._original(before), self._dtype),
                )

    def _within_rounding(self, offsets: Array, got: Array) -> Array:
        total, before = np.zeros((2, len(offsets)), np.result_type(got, np.float64))
        magnitude, count = np.zeros((2, len(offsets)))
        for slots, values, originals in self._reaching(offsets):
            np.add.at(total, slots, values.astype(total.dtype))
            np.add.at(magnitude, slots, abs(values).astype(np.float64))
            np.add.at(count, slots, 1.0)
            before[slots] = originals
        updated = count > 0
        if self._include_self:
            total, magnitude, count = total + before, magnitude + abs(before), count + 1
        # The data are integers. While every partial sum fits the mantissa, every order of
        # addition is exact; past that, each addition may round once.
        unit = 2.0 ** -DIGITS[self._dtype]
        bound = np.where(magnitude * unit <= 1, 0, count * unit * magnitude)
        if self._reduce == "mean":
            total, bound = total / count, bound / count + ROUNDINGS * unit * abs(total / count)
            # PyTorch counts in the dtype itself, where 256 + 1 is 256 in bf16.
            bound += np.where(count * unit <= 1, 0, unit * magnitude)
        error = np.nan_to_num(abs(got - total), nan=inf)
        return np.asarray(updated & (error <= bound))


Reference = ElementwiseReference | ReadReference | WriteReference


def reduction(case: Case) -> str | None:
    return OPS[case.op].reduce(case.arguments) if case.op in OPS else None


def reference(case: Case, arguments: Arguments, original: Callable[[Array], Array]) -> Reference:
    if (family := OPS[case.op].family) == "write":
        return WriteReference(case, arguments, original)
    return (ReadReference if family == "read" else ElementwiseReference)(case, arguments)
