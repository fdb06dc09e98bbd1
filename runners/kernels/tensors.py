"""Between torch tensors and `Layout` values."""

import torch

from runners.ops import OperandError
from runners.ops.layout import DTYPES, Layout

_TORCH_DTYPES = {name: getattr(torch, dtype.torch_name) for name, dtype in DTYPES.items()}
_NAMES = {dtype: name for name, dtype in _TORCH_DTYPES.items()}


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = _TORCH_DTYPES[name]
    return dtype


def layout_of(tensor: torch.Tensor, name: str = "tensor", is_index: bool = False) -> Layout:
    """The layout of `tensor`, or an error about the operand `name` if no op can take it."""
    if tensor.dtype in (torch.bool, torch.uint8) and is_index:
        raise OperandError(name, "boolean masks are not supported; index with mask.nonzero()")
    if tensor.dtype not in _NAMES:
        raise OperandError(name, f"{tensor.dtype} is not one of {', '.join(DTYPES)}")
    if tensor.layout != torch.strided:
        raise OperandError(name, f"is {tensor.layout}; call to_dense() on it")
    aligned = tensor.data_ptr() % 16 == 0
    shape, dtype = tuple(tensor.shape), _NAMES[tensor.dtype]
    return Layout(shape, tensor.stride(), dtype, tensor.is_conj(), tensor.is_neg(), aligned)
