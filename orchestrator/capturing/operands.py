"""A tensor as the shortest operand that has its layout."""

from typing import Any

from runners.capture.findings import View
from runners.ops.layout import Layout


def operand(view: View, dtype: str, file: str | None = None) -> Any:
    """`dtype` is the case's, and `file` holds the view's values."""
    layout = view.layout
    axes = zip(layout.shape, layout.strides, strict=True)
    stored = [extent if stride else min(extent, 1) for extent, stride in axes]
    order = _memory_order(stored, layout)
    keys: dict[str, Any] = {"file": file} if file else {"shape": stored}
    if not _is_dense(stored, layout, None):
        if file or not _is_dense(stored, layout, order):
            keys["strides"] = list(layout.strides)
        else:
            keys["shape"] = [stored[axis] for axis in order]
            keys["permute"] = [order.index(axis) for axis in range(len(order))]
    if view.offset:
        keys["offset"] = view.offset
    if tuple(stored) != layout.shape:
        keys["expand"] = list(layout.shape)
        if keys.keys() == {"shape", "expand"} and set(stored) == {1}:
            keys["shape"] = []
    if layout.dtype != ("i64" if view.is_index else dtype):
        keys["dtype"] = layout.dtype
    if view.high:
        keys["high"] = view.high
    if view.range:
        keys["range"] = list(view.range)
    return stored if keys.keys() == {"shape"} else keys


def _memory_order(shape: list[int], layout: Layout) -> list[int]:
    """The axes, slowest first. One of a single element stays where it is."""
    long = [axis for axis, extent in enumerate(shape) if extent > 1]
    moved = iter(sorted(long, key=lambda axis: -layout.strides[axis]))
    return [next(moved) if axis in long else axis for axis in range(len(shape))]


def _is_dense(shape: list[int], layout: Layout, order: list[int] | None) -> bool:
    dense = Layout.dense(shape, layout.dtype, order).strides
    return all(n <= 1 or a == b for n, a, b in zip(shape, dense, layout.strides, strict=True))
