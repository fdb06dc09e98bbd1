"""The elementwise ops. Each one's rule gives the result's shape."""

from collections.abc import Callable, Sequence

from runners.ops.layout import Layout, Shape
from runners.ops.program import Program
from runners.ops.rules import Builder, broadcast, same_dtype, strides_over


def product(lhs: Layout, rhs: Layout) -> Shape:
    same_dtype("rhs", rhs, lhs.dtype)
    return broadcast("rhs", rhs.shape, "lhs", lhs.shape)


def lower(rule: Callable[..., Shape], inputs: Sequence[Layout], out: Layout | None) -> Program:
    shape, build = rule(*inputs), Builder(*inputs)
    rank = len(shape)
    # As in PyTorch, a new result keeps the axis order of an operand that is not broadcast.
    full = [s for s in (strides_over(each, rank) for each in inputs) if _fills(s, shape)]
    order = sorted(range(rank), key=lambda axis: -full[0][axis]) if full else None
    result = build.output(out, shape, inputs[0].dtype, order)
    build.emit(shape, *(build.whole(slot, rank) for slot in (result, *range(len(inputs)))))
    return build.program(result)


def _fills(strides: Shape, shape: Shape) -> bool:
    return all(stride or extent == 1 for stride, extent in zip(strides, shape, strict=True))
