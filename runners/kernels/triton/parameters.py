"""A tiled pass as the kernel's argument: nested tuples of constants and run-time numbers.

Only the structure is constant. Extents, strides and offsets are run-time numbers, of which the
compiler learns just their alignment, so sizes that vary from call to call share a few kernels.
"""

from math import prod
from typing import NamedTuple

import triton
import triton.language as tl

INTERPRETED: bool = triton.knobs.runtime.interpret


class Divisor(NamedTuple):
    """`n // d` as `n // grain * magic >> shift`, for n below 2^31: a GPU has no divide."""

    grain: tl.constexpr
    """A power of two in `d`: it shows the compiler that a vector's elements share the quotient."""
    magic: int
    shift: int


class Dimension(NamedTuple):
    place: tl.constexpr
    """Its position in the shape of the tile."""
    block: tl.constexpr
    points: int
    grain: tl.constexpr
    """A power of two in `points`, which is all that the compiler is told of them."""
    tiles: int
    by_tiles: Divisor
    levels: tuple[Divisor, ...]
    """For each axis of the group but the fastest, the points that one step along it spans."""


class Term(NamedTuple):
    """Adds `step` for each whole span of a level that a point has passed. Level 0 spans 1."""

    dimension: tl.constexpr
    level: tl.constexpr
    step: int | tl.constexpr
    mirror: tl.constexpr
    """If not 0, the step is -1, and each run of this many points is loaded as a vector, forwards,
    and then turned round."""


class Walk(NamedTuple):
    """The way through one tensor, lookups aside."""

    slot: tl.constexpr
    order: tuple[tl.constexpr, ...]
    """The tile's dimensions, with the one that is quickest here swapped to the lead."""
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


class Part(NamedTuple):
    bits: int


class Interval(NamedTuple):
    """A window: the points at which a walk gives a number from `start` up to `stop`."""

    position: Walk
    start: int
    stop: int


class Side(NamedTuple):
    walk: Walk
    indices: tuple[Index, ...]
    windows: tuple[Interval, ...]
    spread: tuple[tl.constexpr, ...]
    """A shape to which its addresses are broadcast, so that its threads lie as the others' do."""
    constant: tuple[Part, ...]
    """A constant's value. Memory would stay unfilled if it were made while a graph is captured."""
    is_complex: tl.constexpr
    conj: tl.constexpr
    neg: tl.constexpr


class Ledger(NamedTuple):
    updates: Walk
    columns: Walk
    seats: int
    spacing: int | tl.constexpr


class Operation(NamedTuple):
    """A node of the expression; or `total`, the result of an earlier sweep."""

    op: tl.constexpr
    dtype: tl.constexpr
    args: tuple[tl.constexpr, ...]
    constant: tuple[Part, ...]
    rough: tl.constexpr
    """Whether the value is only scaled and then rounded to 16 bits, so its last few are spare."""


class Sweep(NamedTuple):
    """One loop along the rows."""

    expression: tuple[Operation, ...]
    totals: tuple[Operation, ...]
    """The reductions that it takes of the expression's values. A `sum` with two arguments is
    that of `exp(x - m)`: they are `x` and its maximum `m`, numbered after the expression's."""


class Segments(NamedTuple):
    starts: Walk
    row: Walk
    last: int
    """The number of the last row."""
    onward: int
    """The distance from a row's start to that of the next."""


class Rows(NamedTuple):
    """A row takes two dimensions of the tile. Neighbouring threads share it out along one, and
    each of them holds several points along the other, which is the plan's first."""

    dimension: tl.constexpr
    leap: int | tl.constexpr
    """The points of a row between one that a thread holds and the next."""
    repeats: tl.constexpr
    """How many of those can lie in the row. The compiler drops the work of the others."""
    filled: tl.constexpr
    """Whether they all do, so that a row needs no mask."""
    plane: tuple[tl.constexpr, ...]
    """The tile's shape, with 1 for that first dimension."""
    sweeps: tuple[Sweep, ...]
    """Empty if a tile holds whole rows: then the plan's expression has the reductions."""
    stores_in_a_loop: tl.constexpr
    spacing: int
    """Where programs share a row, the distance between their results."""
    segments: Segments | tuple[()]


class Plan(NamedTuple):
    dimensions: tuple[Dimension, ...]
    target: Side
    factors: tuple[Side, ...]
    windows: tuple[Interval, ...]
    expression: tuple[Operation, ...]
    rows: Rows | tuple[()]
    combine: tl.constexpr
    shared: tl.constexpr
    """Whether two points may have the same target, so that combining needs atomics."""
    gradual: tl.constexpr
    """Whether f32 atomics must keep subnormal sums, as PyTorch does in bf16 and where it sorts."""
    turn: tl.constexpr
    ledger: Ledger | tuple[()]
    """Both are empty but for the turns of `widening`."""
    indexed: tl.constexpr
    wide: tl.constexpr
    """Whether offsets need 64 bits."""
    ragged: tl.constexpr
    """Whether the tiles are one run that ends inside a vector."""
    bins: tl.constexpr
    prefetch: tl.constexpr
    """If not 0, the target is prefetched at every so many points of the last dimension."""
    vector: tl.constexpr
    """The most elements that a thread should move in one access."""
    warps: tl.constexpr
    chained: tl.constexpr = tl.constexpr(False)
    """Whether it may start before the last launch has ended, and lets the next one do so."""

    @property
    def programs(self) -> int:
        return prod(dimension.tiles for dimension in self.dimensions)
