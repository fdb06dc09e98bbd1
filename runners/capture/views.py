"""A call's tensors as plain values."""

import torch
from torch import Tensor

from runners.capture.findings import LeftOut, View
from runners.kernels.storage import unexpanded
from runners.kernels.tensors import dtype_name
from runners.ops import OperandError
from runners.ops.layout import Layout


def is_mask(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.bool, torch.uint8)


def view_of(tensor: Tensor, is_index: bool = False, high: int | None = None) -> View:
    """The one place where values are kept, and only those of an index."""
    try:
        dtype = dtype_name(tensor, "tensor", is_index=False)
    except OperandError:
        raise LeftOut(f"in {tensor.dtype}, which a config lacks") from None
    shape = tuple(tensor.shape)
    # The stride of an axis with one element means nothing, and would tell like calls apart.
    axes = zip(shape, tensor.stride(), Layout.dense(shape, dtype).strides, strict=True)
    layout = Layout(shape, tuple(own if n > 1 else usual for n, own, usual in axes), dtype)
    offset = int(tensor.storage_offset())
    if not is_index or tensor.is_meta:
        return View(layout, offset, is_index, high)
    return View(layout, offset, True, values=unexpanded(tensor).cpu().numpy().copy())
