"""A tiled pass as the kernel's argument: nested tuples of constants and run-time numbers.

Only the structure is constant. Extents, strides and offsets are run-time numbers, of which the
compiler learns just their alignment, so sizes that vary from call to call share a few kernels.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from runners.kernels.tensors import torch_dtype
from runners.kernels.triton.locality import LINE_BYTES, VECTOR_BYTES, quickest
from runners.kernels.triton.pieces import pieces
from runners.kernels.triton.tiling import Group, Tiling, tile
from runners.kernels.triton.widening import Stage, widened
from runners.ops.layout import DTYPES, Layout
from runners.ops.program import Access, Extra, Lookup, Program

INTERPRETED: bool = triton.knobs.runtime.interpret

# On an H200, prefetching a target that L2 could hold only added traffic; and where writes are
# scattered, asking for one in eight brought in enough lines.
_PREFETCH_FROM = 64 * 2**20
_PREFETCH_SCATTERED = 8

# Unless it can prove another dimension contiguous, Triton lays neighbouring threads along a tile's
# last dimension. Before 3.7 it took the first.
_FIRST_DIMENSION_LEADS = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 7)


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


class Side(NamedTuple):
    walk: Walk
    indices: tuple[Index, ...]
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


class Plan(NamedTuple):
    dimensions: tuple[Dimension, ...]
    target: Side
    factors: tuple[Side, ...]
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

    @property
    def programs(self) -> int:
        return prod(dimension.tiles for dimension in self.dimensions)


class Schedule(NamedTuple):
    scratch: tuple[Extra, ...]
    slots: tuple[Layout, ...]
    """The program's, then the scratch."""
    plans: list[Plan]
    """One for each launch."""


def schedule(program: Program) -> Schedule:
    scratch, stages = widened(program)
    program = program._replace(extras=program.extras + scratch)
    plans = []
    for stage in stages:
        target, *factors = map(_tamed, (stage.step.target, *stage.step.factors))
        for piece in pieces(stage.step._replace(target=target, factors=tuple(factors))):
            plans.append(_Planner(stage._replace(step=piece), program).plan())
    return Schedule(scratch, program.slots, plans)


class _Planner:
    def __init__(self, stage: Stage, program: Program) -> None:
        self.stage, self.slots, step = stage, program.slots, stage.step
        self.constants = [*[None] * len(program.arguments), *(e.constant for e in program.extras)]
        self.step = step = step._replace(factors=step.factors[:-2]) if stage.turn else step
        self.size = DTYPES[self.slots[step.target.slot].dtype].size
        # Turns add nothing to the target atomically, and so have no use for a histogram.
        as_write = stage.turn and step.combine == "add"
        self.tiling: Tiling = tile(step._replace(combine="set") if as_write else step, self.size)
        self.places = list(range(len(self.tiling.groups)))
        if _FIRST_DIMENSION_LEADS and not self.tiling.bins:
            self.places.reverse()
        placed = list(zip(self.places, self.tiling.groups, strict=True))
        self.walked = placed[::-1] if self.tiling.down_first else placed
        # A scattered operand moves an element at a time. If the others did not, the tile would
        # have to pass through shared memory between them.
        in_vectors = self.tiling.groups[-1].in_vectors and not self._scatter(step.lookups)
        self.vector = VECTOR_BYTES // self.size if in_vectors else 1
        self.ragged = len(placed) == 1 and prod(step.shape) % self.vector > 0

    def plan(self) -> Plan:
        step = self.step
        # Triton multiplies in the first factor's layout of threads. Given the transposed one
        # first, it passes one tile through shared memory rather than two.
        factors = sorted(step.factors, key=self._quickest)
        return Plan(
            tuple(self._dimension(*placed) for placed in self.walked),
            self._operand(step.target),
            tuple(map(self._operand, factors)),
            combine=tl.constexpr(step.combine),
            shared=tl.constexpr(step.is_shared),
            gradual=tl.constexpr(self._is_gradual()),
            turn=tl.constexpr(self.stage.turn),
            ledger=self._ledger() if self.stage.turn else (),
            indexed=tl.constexpr(bool(step.lookups)),
            wide=tl.constexpr(self._is_wide()),
            ragged=tl.constexpr(self.ragged),
            bins=tl.constexpr(int(self.tiling.bins)),
            prefetch=tl.constexpr(self._prefetch()),
            vector=tl.constexpr(self.vector),
            warps=tl.constexpr(int(self.tiling.warps)),
        )

    def _dimension(self, place: int, group: Group) -> Dimension:
        extents = [self.step.shape[axis] for axis in group.axes]
        count, block = prod(extents), int(group.block)
        tiles, vector = -(-count // block), self.vector if group.in_vectors else 1
        levels = [divisor(prod(extents[:level]), vector) for level in range(1, len(extents))]
        grain = tl.constexpr(1 if self.ragged else alignment(count, vector))
        constants = tl.constexpr(place), tl.constexpr(block)
        return Dimension(*constants, count, grain, tiles, divisor(tiles), tuple(levels))

    def _ledger(self) -> Ledger:
        updates, columns = map(self._walk, self.stage.step.factors[-2:])
        return Ledger(updates, columns, self.stage.seats, _unit_or(self.stage.spacing))

    def _operand(self, access: Access) -> Side:
        dtype, constant = self.slots[access.slot].dtype, self.constants[access.slot]
        flags = DTYPES[dtype].kind == "complex", access.conj, access.neg
        indices = tuple(map(self._index, access.lookups))
        parts = () if constant is None else _parts(constant, dtype)
        return Side(self._walk(access), indices, parts, *map(tl.constexpr, flags))

    def _index(self, lookup: Lookup) -> Index:
        digits = tuple(Digit(*map(_unit_or, pair)) for pair in _changes(lookup.digits[::-1]))
        return Index(self._walk(lookup), _high(lookup), tl.constexpr(lookup.wrap), digits)

    def _walk(self, operand: Access | Lookup) -> Walk:
        terms = []
        for dimension, (_, group) in enumerate(self.walked):
            axes = [(self.step.shape[axis], operand.strides[axis]) for axis in group.axes]
            for level, (_, change) in enumerate(_changes(axes)):
                if change:
                    terms.append(
                        Term(tl.constexpr(dimension), tl.constexpr(level), _unit_or(change))
                    )
        order = [*map(tl.constexpr, range(len(self.places)))]
        own, leading = self.places[self._quickest(operand)], self.places[-1]
        order[own], order[leading] = order[leading], order[own]
        return Walk(tl.constexpr(operand.slot), tuple(order), operand.offset, tuple(terms))

    def _quickest(self, operand: Access | Lookup) -> int:
        spread = [group.axes if group.block > 1 else () for group in self.tiling.groups]
        return quickest(operand, spread, self.step.shape)

    def _scatter(self, lookups: Sequence[Lookup]) -> bool:
        """Whether these lookups send neighbouring threads to unrelated places."""
        return any(k.strides[axis] for k in lookups for axis in self.tiling.groups[-1].axes)

    def _prefetch(self) -> int:
        """L2 must fetch a sector before it can add to it or change a part of it, and is slow to do
        so for a write. A prefetch starts that fetch while the source is still on its way."""
        target = self.step.target
        # The interpreter runs no inline assembly.
        if INTERPRETED or self.tiling.bins or self.stage.turn or not target.lookups:
            return 0
        if self.slots[target.slot].span * self.size < _PREFETCH_FROM:
            return 0
        if self._scatter(target.lookups):
            return _PREFETCH_SCATTERED
        return LINE_BYTES // self.size if self.step.combine == "add" else 0

    def _is_gradual(self) -> bool:
        step = self.step
        dtypes = {self.slots[access.slot].dtype for access in (step.target, *step.factors)}
        in_f32 = dtypes == {"f32"} and not self.stage.turn
        return step.combine == "add" and ("bf16" in dtypes or (step.precise and in_f32))

    def _is_wide(self) -> bool:
        step = self.stage.step
        operands: list[Access | Lookup] = [step.target, *step.factors, *step.lookups]
        spans = [self.slots[operand.slot].span for operand in operands]
        # One bit is kept in hand: complex offsets are doubled, and a change can be twice a span.
        return any(reach >= 2**30 for reach in (*spans, *map(_high, step.lookups)))


def alignment(value: int, vector: int) -> int:
    """`gcd` for a `vector` that is a power of two. It asks no more of a symbol than it must."""
    while value % vector:
        vector //= 2
    return vector


def divisor(value: int, vector: int = 1) -> Divisor:
    """Granlund and Montgomery's multiplier, rounded up, which is exact for 31-bit numerators."""
    grain = alignment(value, vector)
    value //= grain
    shift = 31 + (value - 1).bit_length()
    return Divisor(tl.constexpr(grain), -(-(1 << shift) // value), shift)


def _parts(constant: float, dtype: str) -> tuple[Part, ...]:
    value = torch.full((1,), constant, dtype=torch_dtype(dtype), device="cpu")
    word = getattr(torch, f"int{8 * value.real.element_size()}")
    return tuple(map(Part, value.view(word).tolist()))


def _tamed(access: Access) -> Access:
    """An indexed axis of size 1 may have any stride, however large; here it becomes 1."""
    lookups = (
        lookup._replace(digits=tuple((n, stride if n > 1 else 1) for n, stride in lookup.digits))
        for lookup in access.lookups
    )
    return access._replace(lookups=tuple(lookups))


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
