"""Describes each pass of a program to the kernel."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from runners.kernels.tensors import torch_dtype
from runners.kernels.triton.locality import (
    LINE_BYTES,
    VECTOR_BYTES,
    alignment,
    element_size,
    quickest,
    reached,
)
from runners.kernels.triton.parameters import (
    INTERPRETED,
    Digit,
    Dimension,
    Divisor,
    Index,
    Interval,
    Ledger,
    Part,
    Plan,
    Rows,
    Segments,
    Side,
    Term,
    Walk,
)
from runners.kernels.triton.pieces import pieces
from runners.kernels.triton.row_tiling import BRIEF_PASS, tile_rows
from runners.kernels.triton.splitting import split
from runners.kernels.triton.sweeps import at_once, expression_of, has_rows, in_sweeps, online
from runners.kernels.triton.tiling import Tiling, points_of, tile
from runners.kernels.triton.widening import Stage, widened
from runners.ops.expression import held
from runners.ops.layout import DTYPES, Layout, Shape
from runners.ops.program import Access, Extra, Lookup, Pass, Program, Window
from runners.ops.rules import Builder

# On an H200, prefetching a target that L2 could hold only added traffic; and where writes are
# scattered, asking for one in eight brought in enough lines.
_PREFETCH_FROM = 64 * 2**20
_PREFETCH_SCATTERED = 8

# A larger tile has no registers to spare for loads that are not needed yet.
_EARLY_WARPS = 8

# Unless it can prove another dimension contiguous, Triton lays neighbouring threads along a tile's
# last dimension. Before 3.7 it took the first.
_FIRST_DIMENSION_LEADS = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 7)


class Schedule(NamedTuple):
    scratch: tuple[Extra, ...]
    slots: tuple[Layout, ...]
    """The program's, then the scratch."""
    plans: list[Plan]
    """One for each launch."""


def schedule(program: Program) -> Schedule:
    build = Builder(program.slots)
    whole = widened(build, [*map(_tamed, program.passes)])
    stages = [part for stage in whole for part in split(build, stage)]
    program = program._replace(extras=(*program.extras, *build.extras))
    plans = [
        _Planner(stage._replace(step=piece), program).plan()
        for stage in stages
        for piece in pieces(stage.step)
    ]
    return Schedule(tuple(build.extras), program.slots, plans)


class _Planner:
    def __init__(self, stage: Stage, program: Program) -> None:
        self.stage, self.slots, step = stage, program.slots, stage.step
        self.constants = [*[None] * len(program.arguments), *(e.constant for e in program.extras)]
        self.step = step = step._replace(factors=step.factors[:-2]) if stage.turn else step
        self.size = element_size(step, self.slots)
        # Turns add nothing to the target atomically, and so have no use for a histogram.
        as_write = step._replace(combine="set") if stage.turn and step.combine == "add" else step
        self.tiling: Tiling = (
            tile_rows(step, self.slots) if has_rows(step) else tile(as_write, self.size)
        )
        self.places = list(range(len(self.tiling.groups)))
        if _FIRST_DIMENSION_LEADS and not self.tiling.bins:
            self.places.reverse()
        placed = list(zip(self.places, self.tiling.groups, strict=True))
        self.walked = placed[::-1] if self.tiling.down_first else placed
        # A scattered operand moves an element at a time. If the others did not, the tile would
        # have to pass through shared memory between them.
        in_vectors = self.tiling.groups[-1].in_vectors and not self._scatter(step.lookups)
        rows = self.tiling.rows
        self.vector = rows.vector if rows else VECTOR_BYTES // self.size if in_vectors else 1
        self.ragged = len(placed) == 1 and prod(step.shape) % self.vector > 0

    def plan(self) -> Plan:
        step, rows = self.step, self.tiling.rows
        # Triton computes in the layout of threads of its last load. If that is a large operand
        # which lies as the target does, the fewest bytes pass through shared memory.
        urgency = [(self._quickest(f), reached(step, f)) for f in step.factors]
        nodes = expression_of(step, self.slots)
        if rows and rows.looped:
            sweeps, expression = in_sweeps(nodes if step.segments else online(nodes), urgency)
        else:
            sweeps, expression = (), at_once(nodes, urgency, self._loads_first())
        return Plan(
            tuple(map(self._dimension, range(len(self.walked)))),
            self._operand(step.target),
            tuple(map(self._operand, step.factors)),
            tuple(map(self._interval, step.windows)),
            expression,
            rows=self._rows()._replace(sweeps=sweeps) if rows else (),
            combine=tl.constexpr(step.combine),
            shared=tl.constexpr(step.is_shared),
            gradual=tl.constexpr(self._is_gradual()),
            turn=tl.constexpr(self.stage.turn),
            ledger=self._ledger() if self.stage.turn else (),
            indexed=tl.constexpr(bool(step.lookups or step.segments)),
            wide=tl.constexpr(self._is_wide()),
            ragged=tl.constexpr(self.ragged),
            bins=tl.constexpr(int(self.tiling.bins)),
            prefetch=tl.constexpr(self._prefetch()),
            vector=tl.constexpr(self.vector),
            warps=tl.constexpr(int(self.tiling.warps)),
        )

    def _loads_first(self) -> bool:
        """Whether to load what is needed after a reduction before it. That saves a brief pass a
        wait for memory, and keeps a tile with columns in their layout."""
        rows = self.tiling.rows
        if not rows or rows.warps > _EARLY_WARPS:
            return False
        return rows.group < len(self.places) - 1 or prod(self.step.shape) <= BRIEF_PASS

    def _dimension(self, at: int) -> Dimension:
        (place, group), rows = self.walked[at], self.tiling.rows
        extents = [self.step.shape[axis] for axis in group.axes]
        count, block = prod(extents), int(group.block)
        tiles = self.stage.splits if rows and at == rows.group else -(-count // block)
        vector = self.vector if group.in_vectors else 1
        levels = [divisor(prod(extents[:level]), vector) for level in range(1, len(extents))]
        grain = tl.constexpr(1 if self.ragged else alignment(count, vector))
        constants = tl.constexpr(place), tl.constexpr(block)
        return Dimension(*constants, count, grain, tiles, divisor(tiles), tuple(levels))

    def _rows(self) -> Rows:
        step, rows, segments = self.step, self.tiling.rows, self.step.segments
        assert rows
        lanes = int(self.tiling.groups[rows.group].block)
        length = points_of(step.shape, self.tiling.groups[rows.group].axes)
        repeats = -(-length // lanes) if rows.resident else self.tiling.groups[0].block
        ragged: Segments | tuple[()] = ()
        if segments:
            onward, _, across = segments.strides
            starts = self._walk(segments._replace(strides=(onward, 0, across)))
            ragged = Segments(starts, self._position((1, 0, 0)), step.shape[0] - 1, onward)
        return Rows(
            tl.constexpr(rows.group),
            # If it knew of a leap of 1, the compiler would lay threads along those points too.
            leap=tl.constexpr(lanes) if lanes > 1 else 1,
            repeats=tl.constexpr(int(repeats)),
            filled=tl.constexpr(rows.resident and length == repeats * lanes),
            plane=self._shape([1, *(group.block for group in self.tiling.groups[1:])]),
            sweeps=(),
            stores_in_a_loop=tl.constexpr(rows.looped and self._moves(step.target, rows.group)),
            spacing=self.stage.spacing,
            segments=ragged,
        )

    def _shape(self, blocks: Sequence[int]) -> tuple[tl.constexpr, ...]:
        return tuple(tl.constexpr(int(blocks[group])) for group in self.places)

    def _moves(self, access: Access, group: int) -> bool:
        return any(_moves_along(access, axis) for axis in self.tiling.groups[group].axes)

    def _ledger(self) -> Ledger:
        updates, columns = map(self._walk, self.stage.step.factors[-2:])
        return Ledger(updates, columns, self.stage.seats, _unit_or(self.stage.spacing))

    def _operand(self, access: Access) -> Side:
        dtype, constant = self.slots[access.slot].dtype, self.constants[access.slot]
        flags = DTYPES[dtype].kind == "complex", access.conj, access.neg
        indices = tuple(map(self._index, access.lookups))
        windows = tuple(map(self._interval, access.windows))
        parts = () if constant is None else _parts(constant, dtype)
        rows, groups = self.tiling.rows, self.tiling.groups
        spreads = rows and self._moves(access, rows.group) and self._moves(access, -1)
        spread = self._shape([1, *(group.block for group in groups[1:])]) if spreads else ()
        walk = self._walk(access, mirrored=access is not self.step.target and self._mirrors(access))
        return Side(walk, indices, windows, spread, parts, *map(tl.constexpr, flags))

    def _mirrors(self, access: Access) -> bool:
        """Whether a factor goes backwards through whole vectors, each of them all in or all out."""
        group = self.tiling.groups[self._quickest(access)]
        if self.vector == 1 or not group.axes or access.strides[axis := group.axes[0]] != -1:
            return False
        edges = [end for w in access.windows if w.strides[axis] for end in (w.start, w.stop)]
        return not (
            self.step.segments
            or any(lookup.strides[axis] for lookup in access.lookups)
            or any(n % self.vector for n in (self.step.shape[axis], group.block, *edges))
        )

    def _index(self, lookup: Lookup) -> Index:
        digits = tuple(Digit(*map(_unit_or, pair)) for pair in _changes(lookup.digits[::-1]))
        return Index(self._walk(lookup), _high(lookup), tl.constexpr(lookup.wrap), digits)

    def _interval(self, window: Window) -> Interval:
        return Interval(self._position(window.strides), window.start, window.stop)

    def _position(self, strides: Shape) -> Walk:
        """A walk that only counts, and touches no memory."""
        return self._walk(Access(self.step.target.slot, strides))

    def _walk(self, operand: Access | Lookup, mirrored: bool = False) -> Walk:
        terms, own = [], self.places[self._quickest(operand)]
        for dimension, (place, group) in enumerate(self.walked):
            axes = [(self.step.shape[axis], operand.strides[axis]) for axis in group.axes]
            for level, (_, change) in enumerate(_changes(axes)):
                if change:
                    mirror = self.vector if mirrored and place == own and not level else 0
                    where = tl.constexpr(dimension), tl.constexpr(level)
                    terms.append(Term(*where, _unit_or(change), tl.constexpr(mirror)))
        order, leading = [*map(tl.constexpr, range(len(self.places)))], self.places[-1]
        order[own], order[leading] = order[leading], order[own]
        offset = operand.offset - (self.vector - 1) * mirrored
        return Walk(tl.constexpr(operand.slot), tuple(order), offset, tuple(terms))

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
        misses = self.step.combine == "add" and not self.tiling.down_first
        return LINE_BYTES // self.size if misses else 0

    def _is_gradual(self) -> bool:
        step = self.step
        dtypes = {self.slots[access.slot].dtype for access in (step.target, *step.factors)}
        in_f32 = step.combine == "add" and held(self.slots[step.target.slot].dtype) == "f32"
        precise = step.precise and "f16" not in dtypes and not self.stage.turn
        return in_f32 and ("bf16" in dtypes or precise)

    def _is_wide(self) -> bool:
        step = self.stage.step
        spans = [self.slots[operand.slot].span for operand in (step.target, *step.reads)]
        # One bit is kept in hand: complex offsets are doubled, and a change can be twice a span.
        return any(reach >= 2**30 for reach in (*spans, *map(_high, step.lookups)))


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


def _tamed(step: Pass) -> Pass:
    """An indexed axis of size 1 may have any stride, however large; here it becomes 1. A factor
    needs no window on an axis along which it stays where it is."""

    def tamed(access: Access) -> Access:
        lookups = tuple(
            k._replace(digits=tuple((n, stride if n > 1 else 1) for n, stride in k.digits))
            for k in access.lookups
        )
        windows = (w for w in access.windows if _moves_along(access, w.axis))
        return access._replace(lookups=lookups, windows=tuple(windows))

    return step._replace(target=tamed(step.target), factors=tuple(map(tamed, step.factors)))


def _moves_along(access: Access, axis: int) -> bool:
    return bool(access.strides[axis]) or any(lookup.strides[axis] for lookup in access.lookups)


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
