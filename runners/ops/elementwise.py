"""The elementwise ops. Each one's rule gives the result's shape."""

from collections.abc import Callable, Sequence

from runners.ops.layout import Layout, Shape
from runners.ops.program import Program
from runners.ops.rules import Builder, broadcast, same_dtype, strides_over


def product(lhs: Layout, rhs: Layout) -> Shape:
    same_dtype("rhs", rhs, lhs.dtype)
    return broadcast("rhs", rhs.shape, "lhs", lhs.shape)


def result(rule: Callable[..., Shape], inputs: Sequence[Layout]) -> Layout:
    shape = rule(*inputs)
    rank = len(shape)
    # As in PyTorch, a new result keeps the axis order of an operand that is not broadcast.
    full = [s for s in (strides_over(each, rank) for each in inputs) if _fills(s, shape)]
    order = sorted(range(rank), key=lambda axis: -full[0][axis]) if full else None
    return Layout.dense(shape, inputs[0].dtype, order)


def lower(rule: Callable[..., Shape], inputs: Sequence[Layout], out: Layout | None) -> Program:
    new, build = result(rule, inputs), Builder(*inputs)
    slots = (build.output(out, new), *range(len(inputs)))
    build.emit(new.shape, *(build.whole(slot, len(new.shape)) for slot in slots))
    return build.program(slots[0])


def _fills(strides: Shape, shape: Shape) -> bool:
    return all(stride or extent == 1 for stride, extent in zip(strides, shape, strict=True))
