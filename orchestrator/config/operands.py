"""Turns an operand's keys into a view, with PyTorch's meaning for each."""

from orchestrator.config import limits
from orchestrator.config.model import OperandSpec
from orchestrator.config.problems import Invalid
from runners.ops.layout import DTYPES, Layout, Shape
from runners.ops.reversal import forwards
from runners.worker.case import Operand


def view(spec: OperandSpec, dtype: str, shape: Shape | None = None) -> Operand:
    """`shape` stands in when the operand gives none. Raises `Invalid`."""
    if spec.shape is not None:
        shape = tuple(spec.shape)
    if shape is None:
        raise Invalid("needs a `shape`")
    layout = Layout.dense(shape, dtype, range(len(shape))[::-1] if spec.order == "F" else None)
    if spec.strides is not None:
        if len(spec.strides) != len(shape):
            raise Invalid(f"{spec.strides} needs one stride for each axis of {shape}", "strides")
        layout = layout._replace(strides=tuple(spec.strides))
    below = forwards(layout)[1]
    offset = below if spec.offset is None else spec.offset
    if offset < below:
        raise Invalid(f"negative strides reach {below} elements back; give that or more", "offset")
    if spec.permute is not None:
        axes = _axes(spec.permute, len(shape))
        layout = layout._replace(
            shape=tuple(layout.shape[axis] for axis in axes),
            strides=tuple(layout.strides[axis] for axis in axes),
        )
    if spec.expand is not None:
        layout = _expanded(layout, spec.expand)
    size = DTYPES[dtype].size
    if max(layout.numel, offset + layout.span, *map(abs, layout.strides)) * size > limits.INTEGER:
        raise Invalid(f"{layout.shape} is over the limit of 2**62 bytes")
    return Operand(layout._replace(aligned=offset * size % 16 == 0), offset)


def before_permute(spec: OperandSpec, shape: Shape) -> Shape:
    """The shape that the operand's `permute` turns into `shape`."""
    if spec.permute is None:
        return shape
    pairs = zip(_axes(spec.permute, len(shape)), shape, strict=True)
    return tuple(extent for _, extent in sorted(pairs))


def _axes(permute: list[int], rank: int) -> list[int]:
    axes = [axis + rank if axis < 0 else axis for axis in permute]
    if sorted(axes) != list(range(rank)):
        raise Invalid(f"{permute} must name each of the axes {list(range(rank))} once", "permute")
    return axes


def _expanded(layout: Layout, sizes: list[int]) -> Layout:
    added = len(sizes) - len(layout.shape)
    refusal = Invalid(
        f"{layout.shape} does not expand to {sizes}; only axes of size 1 and new leading axes grow",
        "expand",
    )
    if added < 0 or min(sizes[:added], default=0) < 0:
        raise refusal
    shape, strides = sizes[:added], [0] * added
    for size, extent, stride in zip(sizes[added:], layout.shape, layout.strides, strict=True):
        kept = size in (-1, extent)
        if not kept and (extent != 1 or size < 0):
            raise refusal
        shape.append(extent if kept else size)
        strides.append(stride if kept else 0)
    return layout._replace(shape=tuple(shape), strides=tuple(strides))
