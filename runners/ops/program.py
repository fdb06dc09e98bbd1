"""The lowered form of every op, which the Rust and Triton kernels both execute.

A pass visits each point `p` of its shape and does

    target[p] = combine(target[p], factors[0][p] * factors[1][p])

where each side finds its element through strides and, optionally, index lookups. `mul` has two
factors and no lookup; a read at indices has lookups on its one factor; a write or combine at
indices has them on its target; a fused chain has them anywhere.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, Self

from runners.ops.layout import Layout, Shape

Combine = Literal["set", "add", "mul", "max", "min", "divide"]
"""`max` and `min` propagate NaN. `divide` ends a mean: its one factor holds i64 counts, a count
of 0 leaves the target as it is, and integers round down. Only `set` and `add` take two factors."""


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


class Pass(NamedTuple):
    shape: Shape
    target: Access
    factors: tuple[Access, ...]
    combine: Combine = "set"
    precise: bool = False
    """Whether a GPU must sum even f32 with the care of PyTorch's op, which sorts its updates."""

    @property
    def lookups(self) -> list[Lookup]:
        return [lookup for access in (self.target, *self.factors) for lookup in access.lookups]

    @property
    def is_shared(self) -> bool:
        """Whether two points may have the same target."""
        axes = zip(self.shape, self.target.strides, strict=True)
        return any(not stride and n > 1 for n, stride in axes)

    def reach(self, operand: Access | Lookup) -> list[tuple[int, int]]:
        """The (extent, stride) of each axis along which an operand may move in its slot."""
        axes = [
            (n, stride) for n, stride in zip(self.shape, operand.strides, strict=True) if stride
        ]
        lookups = operand.lookups if isinstance(operand, Access) else ()
        return axes + [digit for lookup in lookups for digit in lookup.digits]

    def all_strides(self) -> Iterator[Shape]:
        """The strides of the target, of each factor and of their lookups."""
        for access in (self.target, *self.factors):
            yield access.strides
            yield from (lookup.strides for lookup in access.lookups)

    def restride(self, shape: Shape, change: Callable[[Shape], Shape]) -> Self:
        """This pass over another shape, with every stride vector put through `change`."""

        def moved(access: Access) -> Access:
            lookups = tuple(k._replace(strides=change(k.strides)) for k in access.lookups)
            return access._replace(strides=change(access.strides), lookups=lookups)

        factors = tuple(map(moved, self.factors))
        return self._replace(shape=shape, target=moved(self.target), factors=factors)

    def simplified(self) -> Self:
        """The same work with no axis of size 1, and axes fused wherever all operands allow.

        Axes come slowest first, by the strides of the first operand that has no lookups.
        """
        vectors = list(self.all_strides())
        leads = [a.strides for a in (self.target, *self.factors) if not a.lookups] + vectors
        axes = [axis for axis, extent in enumerate(self.shape) if extent != 1]
        axes.sort(key=lambda axis: [-(s[axis] or float("inf")) for s in leads])
        kept: list[int] = []
        shape: list[int] = []
        for axis in axes:
            extent = self.shape[axis]
            if kept and all(s[kept[-1]] == s[axis] * extent for s in vectors):
                kept[-1] = axis
                shape[-1] *= extent
            else:
                kept.append(axis)
                shape.append(extent)
        return self.restride(tuple(shape), lambda s: tuple(s[axis] for axis in kept))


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

    @property
    def slots(self) -> tuple[Layout, ...]:
        return self.arguments + tuple(extra.layout for extra in self.extras)
