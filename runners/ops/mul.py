"""The elementwise product."""

from runners.layout import Layout
from runners.ops.rules import Builder, broadcast, same_dtype, strides_over
from runners.program import Program


def lower_mul(lhs: Layout, rhs: Layout, out: Layout | None) -> Program:
    same_dtype("rhs", rhs, lhs.dtype)
    shape = broadcast("rhs", rhs.shape, "lhs", lhs.shape)
    rank = len(shape)
    # As in PyTorch, a new result keeps the axis order of an operand that is not broadcast.
    full = [s for s in (strides_over(lhs, rank), strides_over(rhs, rank)) if _fills(s, shape)]
    order = sorted(range(rank), key=lambda axis: -full[0][axis]) if full else None
    build = Builder(lhs, rhs)
    result = build.output(out, shape, lhs.dtype, order)
    build.emit(shape, build.whole(result, rank), build.whole(0, rank), build.whole(1, rank))
    return build.program(result)


def _fills(strides: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return all(stride or extent == 1 for stride, extent in zip(strides, shape, strict=True))
