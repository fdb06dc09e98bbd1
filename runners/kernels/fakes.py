"""What a call gives, and what it refuses, for tensors that have no data: fake and meta ones."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from runners.kernels.aliasing import may_be_result, refuse_overlap
from runners.kernels.screening import operands
from runners.kernels.tensors import described, dtype_name, torch_dtype
from runners.ops import Op
from runners.ops.layout import Layout, Number

_SYMBOLIC_DTYPES = {torch.SymBool: False, torch.SymInt: 0, torch.SymFloat: 0.0}


def result(op: Op, arguments: Mapping[str, Any]) -> Tensor:
    """A meta tensor like the op's new result. Its sizes may be PyTorch's symbols."""
    made = op.result(dict(zip(op.roles, _described(op, arguments), strict=True)))
    dtype = torch_dtype(made.dtype)
    return torch.empty_strided(made.shape, made.strides, dtype=dtype, device="meta")


def check_write(op: Op, arguments: Mapping[str, Any], has_storage: bool = True) -> None:
    """Refuses what a kernel would. A trace may write to a copy instead, where no kernel sees that
    the target overlaps an operand.

    It goes by the sizes of the example, so as not to tie a graph to them.
    """
    try:
        program = op.lower(*_examples(_described(op, arguments)))
        tensors = operands(op.roles, [arguments[name] for name in op.roles])[1]
        starts = _examples([t.storage_offset() * t.element_size() for t in tensors.values()])
    except _DependsOnData:
        return
    at, target = program.result, tensors[op.target]
    for slot, (name, tensor) in enumerate(tensors.items()):
        if has_storage and slot != at and tensor.untyped_storage() is target.untyped_storage():
            distance = starts[slot] - starts[at]
            if distance or not may_be_result(program, slot):
                refuse_overlap((op.target, name), program.slots[at], program.slots[slot], distance)


class _DependsOnData(Exception):
    pass


def _described(op: Op, arguments: Mapping[str, Any]) -> list[Any]:
    def layout(name: str, tensor: Tensor, is_index: bool) -> Layout:
        return Layout(tuple(tensor.shape), tensor.stride(), dtype_name(tensor, name, is_index))

    def number(value: Any) -> Number:
        return Number.of(_SYMBOLIC_DTYPES.get(type(value), value))

    return described(op.roles, [arguments.get(name) for name in op.roles], layout, number)


def _examples(value: Any) -> Any:
    def example(size: torch.SymInt) -> int:
        if (hint := size.node.hint) is None:
            raise _DependsOnData
        return int(hint)

    return tree_map_only(torch.SymInt, example, value)
