"""A tiled pass as the kernel's argument: nested tuples of constants and run-time numbers.

Only the structure is constant. Extents, strides and offsets are run-time numbers, of which the
compiler learns just their alignment, so sizes that vary from call to call share a few kernels.
"""

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

import triton.language as tl

from runners.layout import DTYPES, Layout, Shape
from runners.program import Access, Lookup, Pass
from runners.triton_ops.tiling import VECTOR_BYTES, Tiling, quickest_group


class Divisor(NamedTuple):
    """`n // d` as `n // grain * magic >> shift`, for n below 2^31: a GPU has no divide."""

    grain: tl.constexpr
    """A power of two in `d`: it shows the compiler that a vector's elements share the quotient."""
    magic: int
    shift: int


class Dimension(NamedTuple):
    block: tl.constexpr
    count: int
    tiles: int
    by_tiles: Divisor
    levels: tuple[Divisor, ...]
    """For each axis of the group but the fastest, the points that one step along it spans."""


class Term(NamedTuple):
    """Adds `step` for each whole span of a level that a point has passed. Level 0 spans 1."""

    dimension: tl.constexpr
    level: tl.constexpr
    step: int | tl.constexpr


class Walk(NamedTuple):
    """The way through one tensor, lookups aside."""

    slot: tl.constexpr
    order: tuple[tl.constexpr, ...]
    """The tile's dimensions, with the one that is quickest here swapped to the end."""
    offset: int
    terms: tuple[Term, ...]


class Digit(NamedTuple):
    span: int | tl.constexpr
    step: int | tl.constexpr


class Index(NamedTuple):
    walk: Walk
    high: int
    wrap: tl.constexpr
    digits: tuple[Digit, ...]


class Operand(NamedTuple):
    walk: Walk
    indices: tuple[Index, ...]
    is_complex: tl.constexpr
    conj: tl.constexpr
    neg: tl.constexpr


class Plan(NamedTuple):
    dimensions: tuple[Dimension, ...]
    target: Operand
    factors: tuple[Operand, ...]
    combine: tl.constexpr
    shared: tl.constexpr
    """Whether two points may have the same target, so that combining needs atomics."""
    wide: tl.constexpr
    """Whether offsets need 64 bits."""
    ragged: tl.constexpr
    """Whether the tiles are one run that ends inside a vector."""
    bins: tl.constexpr

    @property
    def programs(self) -> int:
        return prod(dimension.tiles for dimension in self.dimensions)


def vector_elements(layout: Layout) -> int:
    return VECTOR_BYTES // DTYPES[layout.dtype].size


def encode(step: Pass, tiling: Tiling, slots: Sequence[Layout]) -> Plan:
    vector = vector_elements(slots[step.target.slot])

    def walk(operand: Access | Lookup) -> Walk:
        terms = (
            Term(tl.constexpr(dimension), tl.constexpr(level), _unit_or(change))
            for dimension, group in enumerate(tiling.groups)
            for level, (_, change) in enumerate(
                _changes([(step.shape[axis], operand.strides[axis]) for axis in group.axes])
            )
            if change
        )
        order = [*map(tl.constexpr, range(len(tiling.groups)))]
        quickest = quickest_group(step, operand, tiling.groups)
        order[quickest], order[-1] = order[-1], order[quickest]
        return Walk(tl.constexpr(operand.slot), (*order,), operand.offset, (*terms,))

    def index(lookup: Lookup) -> Index:
        digits = (Digit(*map(_unit_or, pair)) for pair in _changes(lookup.digits[::-1]))
        return Index(walk(lookup), _high(lookup), tl.constexpr(lookup.wrap), (*digits,))

    def operand(access: Access) -> Operand:
        flags = DTYPES[slots[access.slot].dtype].kind == "complex", access.conj, access.neg
        return Operand(walk(access), (*map(index, access.lookups),), *map(tl.constexpr, flags))

    dimensions = tuple(
        _dimension(tuple(step.shape[axis] for axis in group.axes), group.block, vector)
        for group in tiling.groups
    )
    first = dimensions[0]
    return Plan(
        dimensions,
        operand(step.target),
        tuple(map(operand, step.factors)),
        combine=tl.constexpr(step.combine),
        shared=tl.constexpr(bool(step.target.lookups) or 0 in step.target.strides),
        wide=tl.constexpr(_is_wide(step, slots)),
        ragged=tl.constexpr(len(dimensions) == 1 and first.tiles > 1 and first.count % vector > 0),
        bins=tl.constexpr(tiling.bins),
    )


def divisor(value: int, vector: int = 1) -> Divisor:
    """Granlund and Montgomery's multiplier, rounded up, which is exact for 31-bit numerators."""
    grain = gcd(value, vector)
    value //= grain
    shift = 31 + (value - 1).bit_length()
    return Divisor(tl.constexpr(grain), -(-(1 << shift) // value), shift)


def _dimension(extents: Shape, block: int, vector: int) -> Dimension:
    count = prod(extents)
    tiles = -(-count // block)
    levels = (divisor(prod(extents[:level]), vector) for level in range(1, len(extents)))
    return Dimension(tl.constexpr(block), count, tiles, divisor(tiles), (*levels,))


def _changes(axes: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Turns (extent, stride), fastest first, into (span, change) pairs that need no remainders.

    The offset of point `n` is the sum of `n // span * change`. Where an axis carries straight on
    from the one before, its change is 0.
    """
    span, carried = 1, 0
    for extent, stride in axes:
        yield span, stride - carried
        span, carried = span * extent, stride * extent


def _unit_or(value: int) -> int | tl.constexpr:
    # The compiler vectorises only along a step that it knows to be 1.
    return tl.constexpr(1) if value == 1 else value


def _high(lookup: Lookup) -> int:
    return prod(extent for extent, _ in lookup.digits)


def _is_wide(step: Pass, slots: Sequence[Layout]) -> bool:
    accesses = (step.target, *step.factors)
    lookups = [lookup for access in accesses for lookup in access.lookups]
    spans = [slots[access.slot].span for access in accesses] + [slots[k.slot].span for k in lookups]
    # One bit is kept in hand: complex offsets are doubled, and a change can be twice a span.
    return max(spans + [_high(lookup) for lookup in lookups]) >= 2**30
