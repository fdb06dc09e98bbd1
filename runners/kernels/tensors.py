"""Between torch tensors and `Layout` values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from runners.ops import OperandError
from runners.ops.layout import DTYPES, Layout, Number
from runners.ops.op import Role

_TORCH_DTYPES = {name: getattr(torch, dtype.torch_name) for name, dtype in DTYPES.items()}
_NAMES = {dtype: name for name, dtype in _TORCH_DTYPES.items()}


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = _TORCH_DTYPES[name]
    return dtype


def dtype_name(tensor: torch.Tensor, name: str, is_index: bool) -> str:
    if tensor.dtype in (torch.bool, torch.uint8) and is_index:
        raise OperandError(name, "boolean masks are not supported; index with mask.nonzero()")
    if tensor.dtype not in _NAMES:
        raise OperandError(name, f"{tensor.dtype} is not one of {', '.join(DTYPES)}")
    return _NAMES[tensor.dtype]


def layout_of(tensor: torch.Tensor, name: str = "tensor", is_index: bool = False) -> Layout:
    """The layout of `tensor`, or an error about the operand `name` if no op can take it."""
    dtype = dtype_name(tensor, name, is_index)
    if tensor.layout != torch.strided:
        raise OperandError(name, f"is {tensor.layout}; call to_dense() on it")
    shape, aligned = tuple(tensor.shape), tensor.data_ptr() % 16 == 0
    return Layout(shape, tensor.stride(), dtype, tensor.is_conj(), tensor.is_neg(), aligned)


def described(
    roles: Mapping[str, Role],
    arguments: Sequence[Any],
    layout: Callable[[str, torch.Tensor, bool], Layout],
    number: Callable[[Any], Number] = Number.of,
) -> list[Any]:
    """The arguments, with `layout(name, tensor, is_index)` for each tensor, and `Number`s."""

    def each(name: str, role: Role, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [each(f"{name}[{at}]", role, item) for at, item in enumerate(value)]
        if isinstance(value, torch.Tensor):
            return layout(name, value, role in ("index", "indices", "offsets"))
        if role == "operand" and type(value) is int and not -(2**63) <= value < 2**63:
            raise OperandError(name, f"{value} does not fit in an i64; give it as a float")
        return number(value) if role == "operand" else value

    return list(map(each, roles, roles.values(), arguments))
