"""The lowered form of every op, which the Rust and Triton kernels both execute.

A pass visits each point `p` of its shape and does

    target[p] = combine(target[p], expression(factors[0][p], factors[1][p], ...))

where each side finds its element through strides and, optionally, index lookups. A read at indices
has lookups on its one factor; a write or combine at indices has them on its target; a fused chain
has them anywhere. A reduction is a node of the expression, taken over the pass's `reduced` axes.
"""

from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import Any, Literal, NamedTuple, Self, TypeVar

from runners.ops.expression import Node
from runners.ops.layout import Layout, Shape

Combine = Literal["set", "add", "mul", "max", "min", "divide"]
"""`max` and `min` propagate NaN. `divide` ends a mean: its one factor holds i64 counts, a count
of 0 leaves the target as it is, and integers round down."""


class Lookup(NamedTuple):
    """Adds the position that an index tensor names to an access's offset."""

    slot: int
    strides: Shape
    digits: tuple[tuple[int, int], ...]
    """(extent, stride) of each indexed axis, slowest first. The index must be below the product
    of the extents. Only `take` on an input that does not flatten has several."""
    wrap: bool = False
    """Whether a negative index counts from the end, rather than being an error."""
    offset: int = 0


class Window(NamedTuple):
    """The points from `start` up to `stop` on one axis. It is how `cat` fits in one pass."""

    strides: Shape
    """1 on that axis, and 0 on the others."""
    start: int
    stop: int

    @property
    def axis(self) -> int:
        return self.strides.index(1)


class Access(NamedTuple):
    """The element `offset + sum(p * strides) + lookups` of the tensor in `slot`."""

    slot: int
    strides: Shape
    lookups: tuple[Lookup, ...] = ()
    conj: bool = False
    neg: bool = False
    """`conj` and `neg` apply to a factor's value once loaded. A target never has them, and
    kernels ignore the flags of the slots' layouts: lowering has folded those in here."""
    offset: int = 0
    windows: tuple[Window, ...] = ()
    """A factor and its indices exist only inside all of these, each on an axis of its own.
    Elsewhere they must not be read, and the expression discards whatever stands for them."""

    def is_placed_as(self, other: "Access") -> bool:
        """Whether both name the same element of their slots at every point."""
        return (self.offset, self.strides, self.lookups) == (
            other.offset,
            other.strides,
            other.lookups,
        )


_Part = TypeVar("_Part", Access, Lookup)


class Pass(NamedTuple):
    shape: Shape
    target: Access
    factors: tuple[Access, ...]
    combine: Combine = "set"
    precise: bool = False
    """Whether a GPU must sum even f32 with the care of PyTorch's op, which sorts its updates."""
    expression: tuple[Node, ...] = ()
    """Its last node is the value. `set` casts that to the target's dtype; to combine, it is held as
    the target is. Empty for the fast path: one factor, or under `set` or `add` the product of two,
    of the target's own dtype and at least two bytes wide, with no window."""
    windows: tuple[Window, ...] = ()
    """Those that the expression asks about."""
    reduced: Shape = ()
    """1 for each axis of a row and 0 for the others, or empty if the expression reduces nothing.
    Such a pass is a `set` with no lookup on its target. Either the target moves along every axis
    of a row, or along none of them and the value is the same throughout the row."""
    segments: Access | None = None
    """Makes rows ragged. The shape is then (rows, entries, width), of which any may be 1, and row r
    has only the entries from segments[r] up to segments[r + 1], or to the end for the last row.
    These must start at 0 and never fall or pass the end, or it is an error as a bad index is."""
    rounds: bool = False
    """Whether the store is a cast that was asked for, which fusion must then keep."""

    @property
    def lookups(self) -> list[Lookup]:
        return [lookup for access in (self.target, *self.factors) for lookup in access.lookups]

    @property
    def reads(self) -> list[Access | Lookup]:
        """The factors, and all that is read for an address."""
        return [*self.factors, *self.lookups, *([self.segments] if self.segments else [])]

    @property
    def is_shared(self) -> bool:
        """Whether two points of different rows may have the same target."""
        axes = zip(self.shape, self.target.strides, self.row_axes, strict=True)
        return any(not stride and not in_row and n > 1 for n, stride, in_row in axes)

    @property
    def row_axes(self) -> Shape:
        return self.reduced or (0,) * len(self.shape)

    def reach(self, operand: Access | Lookup) -> list[tuple[int, int]]:
        """The (extent, stride) of each axis along which an operand may move in its slot."""
        axes = [
            (n, stride) for n, stride in zip(self.shape, operand.strides, strict=True) if stride
        ]
        lookups = operand.lookups if isinstance(operand, Access) else ()
        return axes + [digit for lookup in lookups for digit in lookup.digits]

    def fenced(
        self, operand: Access | Lookup, windows: Sequence[Window]
    ) -> tuple[int, list[tuple[int, int]]]:
        """An operand's offset at the first point inside `windows`, and its `reach` from there."""
        shape, offset = list(self.shape), operand.offset
        for window in windows:
            shape[window.axis] = window.stop - window.start
            offset += window.start * operand.strides[window.axis]
        return offset, self._replace(shape=tuple(shape)).reach(operand)

    def all_strides(self) -> Iterator[Shape]:
        """The strides of the target, of each factor, and of their lookups and windows."""
        for access in (self.target, *self.factors):
            yield access.strides
            yield from (lookup.strides for lookup in access.lookups)
            yield from (window.strides for window in access.windows)
        yield from (window.strides for window in self.windows)

    def readdressed(self, change: Callable[[Any], Any]) -> Self:
        """This pass with every access and every lookup put through `change`."""

        def changed(access: Access) -> Access:
            moved: Access = change(access)
            return moved._replace(lookups=tuple(map(change, access.lookups)))

        target, *factors = map(changed, (self.target, *self.factors))
        segments = self.segments and changed(self.segments)
        return self._replace(target=target, factors=tuple(factors), segments=segments)

    def rewindowed(self, change: Callable[[Window], Window]) -> Self:
        factors = (f._replace(windows=tuple(map(change, f.windows))) for f in self.factors)
        return self._replace(factors=tuple(factors), windows=tuple(map(change, self.windows)))

    def restride(self, shape: Shape, change: Callable[[Shape], Shape]) -> Self:
        """This pass over another shape, with every stride vector put through `change`."""

        def moved(part: Any) -> Any:
            return part._replace(strides=change(part.strides))

        reduced = self.reduced and tuple(int(bool(step)) for step in change(self.reduced))
        return self.readdressed(moved).rewindowed(moved)._replace(shape=shape, reduced=reduced)

    def simplified(self) -> Self:
        """The same work with no axis of size 1, and axes fused wherever all operands allow.

        Axes come slowest first, by the strides of the first operand that has no lookups. Where
        there are rows, that is a factor which moves along them, since the target may not.
        """
        if self.segments:
            return self
        vectors, rows = list(self.all_strides()), self.row_axes
        leads = [a.strides for a in (self.target, *self.factors) if not a.lookups] + vectors
        if self.reduced:
            leads.sort(key=lambda s: sum(not stride for stride in s))
        axes = [axis for axis, extent in enumerate(self.shape) if extent != 1]
        axes.sort(key=lambda axis: [-(abs(s[axis]) or inf) for s in leads])
        kept: list[int] = []
        shape: list[int] = []
        for axis in axes:
            extent = self.shape[axis]
            alike = kept and rows[kept[-1]] == rows[axis]
            if alike and all(s[kept[-1]] == s[axis] * extent for s in vectors):
                kept[-1] = axis
                shape[-1] *= extent
            else:
                kept.append(axis)
                shape.append(extent)
        return self.restride(tuple(shape), lambda s: tuple(s[axis] for axis in kept))

    def forwards(self) -> Self:
        """The same work with no negative stride on the target: those axes are walked backwards."""
        step = self
        for axis, stride in enumerate(self.target.strides):
            if stride < 0:
                step = step._reversed(axis)
        return step

    def _reversed(self, axis: int) -> Self:
        extent = self.shape[axis]

        def mirrored(window: Window) -> Window:
            mirror = Window(window.strides, extent - window.stop, extent - window.start)
            return mirror if window.axis == axis else window

        return self.readdressed(lambda part: backwards(part, axis, extent)).rewindowed(mirrored)


def backwards(part: _Part, axis: int, extent: int) -> _Part:
    """`part` walked from the other end of an axis."""
    strides = tuple(-s if at == axis else s for at, s in enumerate(part.strides))
    return part._replace(strides=strides, offset=part.offset + (extent - 1) * part.strides[axis])


def starts_with_mean(passes: Sequence[Pass]) -> bool:
    """Whether the first four are a mean: the sum, a fill of the counts, their tally, the division.
    Kernels that are given all four together round the sums only once they are divided."""
    if [step.combine for step in passes[:4]] != ["add", "set", "add", "divide"]:
        return False
    total, fill, tally, divide = passes[:4]
    counts = {fill.target.slot, tally.target.slot, divide.factors[0].slot}
    return len(counts) == 1 and divide.target.slot == total.target.slot


class Extra(NamedTuple):
    """A tensor that a program needs beyond its arguments."""

    layout: Layout
    constant: float | None = None
    """The value of a read-only scalar. Any other extra is uninitialised and made for each call."""


class Program(NamedTuple):
    """Passes to run in order. Slots number the tensor arguments, then the extras."""

    arguments: tuple[Layout, ...]
    extras: tuple[Extra, ...]
    passes: tuple[Pass, ...]
    """Each is simplified, and none is empty."""
    result: int
    """The slot that the call returns, and the only argument that it may write."""
    returned: tuple[int, ...] = ()
    """Extras that the call returns instead, as a tuple."""

    @property
    def slots(self) -> tuple[Layout, ...]:
        return self.arguments + tuple(extra.layout for extra in self.extras)
