"""What a reduction or a bag must produce, and how far another order of arithmetic may take it.

Terms are joined in f64 or i64. A backend may join them in any order, in f32 at the least.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from runners.ops.op import Arguments
from runners.worker.case import Case, reduction
from runners.worker.checking.arrays import (
    HALVES,
    ROUNDINGS,
    UFUNCS,
    Array,
    Key,
    Legality,
    Stored,
    alike,
    blocks,
    is_inexact,
    least_normal,
    narrow,
    precise,
    unit,
    widen,
)

Term = Callable[[Array], Array]

WANDER = 4
"""A partial sum strays from the line to the total by under this many times the terms' norm, but
once in 10^14 times."""

MOST_LOSS = 2.0**-8
"""The share of its partial sums that a long row may lose. A plain f32 loop over four million terms
loses a tenth of that, and one that has stopped growing loses far more."""

BAG_TERMS = 1 << 18
"""Gathered at a time: 2 MB in f64."""


class FoldReference:
    def __init__(self, case: Case, arguments: Arguments, whole: bool) -> None:
        """`whole` says that the terms are integers, and products of them exact."""
        self._reduce, self._whole = str(reduction(case)), whole
        self._input: Stored = arguments["input"]
        self._target: Stored = arguments["out"]

    def _fold(self, ufunc: Any, term: Term) -> Array:
        """Joins a function of each term, into an array of the result's shape."""
        raise NotImplementedError

    @property
    def _lengths(self) -> Array:
        raise NotImplementedError

    @property
    def _stores(self) -> int:
        """How often PyTorch rounds a 16-bit sum to its dtype."""
        return 1

    def reads(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """For each data operand, the offsets of some elements that the result depends on."""
        raise NotImplementedError

    def most_updates(self) -> int:
        return int(np.max(self._lengths, initial=0))

    def _terms(self, stored: Array) -> Array:
        values = widen(stored, self._input.dtype)
        if self._reduce in ("amax", "amin"):
            return values
        return precise(values) if is_inexact(self._input.dtype) else values.astype(np.int64)

    @cached_property
    def _joined(self) -> Array:
        return self._fold(UFUNCS[self._reduce], np.asarray)

    @property
    def _divisor(self) -> Array | int:
        return self._lengths if self._reduce == "mean" else 1

    def write(self, target: Stored, keys: Sequence[Key]) -> None:
        exact = self._joined / self._divisor if self._reduce == "mean" else self._joined
        target.view[...] = narrow(exact, target.dtype)

    def legality(self, offsets: Array, device: str) -> Legality:
        dtype = self._target.dtype
        if self._reduce in ("amax", "amin") or not is_inexact(dtype):
            return lambda got, expected: alike(got, expected, signed=False)

        def legal(got: Array, expected: Array) -> Array:
            if (same := alike(got, expected, signed=False)).all():
                return same
            inside, points = self._target.points(offsets)
            exact, bound = (np.ravel(each[points]) for each in self._bounded)
            if device == "cuda" and dtype != "f16":  # where atomics flush subnormals
                bound = bound + least_normal(dtype) * self.most_updates()
            near = abs(got - exact) <= bound
            # Near the dtype's end a result may overflow. A complex one then turns NaN too.
            overflows = ~np.isfinite(widen(narrow(abs(exact) + bound, dtype), dtype))
            if np.iscomplexobj(got):
                near = near & np.isfinite(exact) | overflows & ~np.isfinite(got)
            else:
                near = np.isfinite(exact) & (near | overflows & np.isinf(got))
            return np.asarray(same | inside & near)

        return legal

    @cached_property
    def _bounded(self) -> tuple[Array, Array]:
        """The exact result, and how far rounding may take it."""
        dtype, joined = self._target.dtype, self._joined
        size, held = abs(joined), "f32" if dtype in HALVES else dtype
        if self._reduce == "prod":
            # PyTorch multiplies 16-bit floats in their own dtype.
            steps = 0 if self._whole else self._lengths
            return joined, np.asarray(size * np.expm1(ROUNDINGS * unit(dtype) * steps))
        # Squares are taken near 1, where they neither overflow nor vanish.
        sample = abs(self._terms(self._input.storage[: 1 << 16]))
        scale = np.median(np.append(sample[(sample > 0) & (sample < np.inf)], least_normal(dtype)))
        norm = scale * np.sqrt(self._fold(np.add, lambda x: (abs(x) / scale) ** 2))
        reach = size + WANDER * norm
        # Each addition of a term that is not 0 rounds once, here and in the backend.
        additions = self._fold(np.add, lambda x: (x != 0).astype(np.float64))
        loss = np.minimum(2 * unit(held) * additions, MOST_LOSS)
        bound = np.where(self._whole & (reach * unit(held) <= 1), 0, loss * reach)
        bound += additions * unit(held) * least_normal(held) * (not self._whole)
        if dtype in HALVES:  # threads and outer loops hand their sums on in the dtype
            stored = 2 * unit(dtype) * (size + norm) * self._stores**0.5
            bound += np.where(self._whole & (reach * unit(dtype) <= 1), 0, stored)
        exact, bound = joined / self._divisor, bound / self._divisor
        roundings = ROUNDINGS if self._reduce == "mean" else 1
        bound += roundings * unit(dtype) * np.maximum(abs(exact), least_normal(dtype))
        return np.asarray(exact), np.asarray(bound)


class ReductionReference(FoldReference):
    def __init__(self, case: Case, arguments: Arguments, whole: bool) -> None:
        super().__init__(case, arguments, whole)
        self._view = np.atleast_1d(self._input.view)
        rank, dim = self._view.ndim, arguments["dim"]
        self.axes = sorted(np.atleast_1d(range(rank) if dim in (None, ()) else dim) % rank)

    @property
    def _lengths(self) -> Array:
        return np.asarray(prod(self._view.shape[axis] for axis in self.axes))

    @property
    def _stores(self) -> int:
        axes = sorted((abs(self._view.strides[at]), self._view.shape[at]) for at in self.axes)
        axes = [(stride, extent) for stride, extent in axes if extent > 1]
        for at, ((stride, extent), (outer, _)) in enumerate(pairwise(axes), start=1):
            if outer != stride * extent:
                return prod(extent for _, extent in axes[at:])
        return 1

    def reads(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        shape = self._input.view.shape
        points = tuple(rng.integers(extent, size=count) for extent in shape if 0 not in shape)
        return {} if 0 in shape else {"input": self._input.offsets(points)}

    def _fold(self, ufunc: Any, term: Term) -> Array:
        view, shape = self._view, self._target.operand.layout.shape
        if not view.size:
            return np.full(shape, ufunc.identity or 0, term(self._terms(view)).dtype)
        order = sorted(range(view.ndim), key=lambda axis: -abs(view.strides[axis]))
        view, reduced = view.transpose(order), [axis in self.axes for axis in order]
        first = tuple(slice(1 if is_reduced else None) for is_reduced in reduced)
        dtype = term(self._terms(view[(slice(1),) * view.ndim])).dtype
        result = np.empty(view[first].shape, dtype)
        for key in blocks(view.shape):
            spans = [k if isinstance(k, slice) else slice(k, k + 1) for k in key[:-1]]
            block = view[tuple(spans)]
            # NumPy is quick only along a long last axis.
            longest = int(np.argmax(block.shape)) if block.shape[-1] < 32 else view.ndim - 1
            terms = term(self._terms(np.ascontiguousarray(block.swapaxes(longest, -1))))
            axes = tuple(np.flatnonzero(reduced))
            part = ufunc.reduce(terms.swapaxes(longest, -1), axes, keepdims=True)
            place = result[
                tuple(slice(None) if r else s for r, s in zip(reduced, spans, strict=False))
            ]
            begun = any(r and span.start for r, span in zip(reduced, spans, strict=False))
            place[...] = ufunc(place, part) if begun else part
        return np.asarray(result.transpose(np.argsort(order)).reshape(shape))


class BagReference(FoldReference):
    def __init__(self, case: Case, arguments: Arguments, whole: bool) -> None:
        super().__init__(case, arguments, whole)
        self._index: Stored = arguments["index"]
        self._offsets: Stored | None = arguments["offsets"]
        self._weights: Stored | None = arguments["weights"]

    @cached_property
    def _bounds(self) -> Array:
        """Where each bag starts, and then where the last one ends."""
        index = self._index.view
        if self._offsets is None:
            return np.asarray(np.arange(len(index) + 1) * index.shape[1])
        return np.append(self._offsets.view, len(index)).astype(np.int64)

    @property
    def _lengths(self) -> Array:
        """An empty bag gives 0, in a mean too."""
        return np.maximum(np.diff(self._bounds), 1)[:, None]

    def reads(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        index, width = self._index.view, self._input.view.shape[1]
        if not index.size or not width:
            return {}
        entries = tuple(rng.integers(extent, size=count) for extent in index.shape)
        found = {"input": self._input.offsets((index[entries], rng.integers(width, size=count)))}
        return found | ({"weights": self._weights.offsets(entries)} if self._weights else {})

    def _fold(self, ufunc: Any, term: Term) -> Array:
        table, index, bounds = self._input.view, self._index.view.ravel(), self._bounds
        weights = self._weights and self._terms(self._weights.view.reshape(-1, 1))
        result = np.zeros(self._target.operand.layout.shape)
        filled = np.flatnonzero(np.diff(bounds))
        batches = bounds[filled] * table.shape[1] // BAG_TERMS
        for bags in np.split(filled, np.flatnonzero(np.diff(batches)) + 1) if len(filled) else ():
            entries = slice(bounds[bags[0]], bounds[bags[-1] + 1])
            terms = self._terms(table[index[entries]])
            terms = terms if weights is None else terms * weights[entries]
            result[bags] = ufunc.reduceat(term(terms), bounds[bags] - entries.start)
        return result
